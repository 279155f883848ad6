"""Which variant is the fastest on each workload, or that they tie.

No baseline cancels between variants, so each variant's fastest setting is compared directly.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import comb, log

from specctl.analysis.compare import Comparison, compare
from specctl.analysis.drift import assumed_drift
from specctl.analysis.metrics import SPEED
from specctl.analysis.ranking import TIE, ranking
from specctl.analysis.results import Assessed, by_workload
from specctl.experiment.estimate import CONFIDENCE, Estimate
from specctl.record.decision import Standing, VariantVerdict
from specctl.record.results import DISTURBANCES, Result

_LEADING = ("fastest", "tied")


def judge_variants(
    names: Sequence[str], trials: Sequence[Assessed], is_sweep: bool = True
) -> list[VariantVerdict]:
    """In a sweep every variant is to have every setting; a search gives each its own N."""
    groups = by_workload(trials).values() if len(names) > 1 else ()
    return [_judge(names, group, is_sweep) for group in groups]


def variant_to_deploy(
    verdicts: Sequence[VariantVerdict], among: Collection[str | None]
) -> str | None:
    """The first that leads or ties everywhere, or else the one that gives up least."""

    def loss(standings: Sequence[Standing]) -> tuple[int, float]:
        lost = sum(-log(s.ratio or 1) for s in standings if s.verdict not in _LEADING)
        return sum(standing.trial is None for standing in standings), lost

    by_variant = zip(*(verdict.standings for verdict in verdicts), strict=True)
    eligible = [standings for standings in by_variant if standings[0].variant in among]
    return min(eligible, key=loss)[0].variant if eligible else None


def _judge(names: Sequence[str], trials: Sequence[Assessed], is_sweep: bool) -> VariantVerdict:
    own = {name: [trial for trial in trials if trial.setting.variant == name] for name in names}
    incomplete = {name for name in names if _may_be_faster(own[name], trials, is_sweep)}
    fastest = {name: ranked[0][1] for name in names if (ranked := ranking(own[name]))}
    first = next(iter(fastest.values()), None)

    def speed(name: str) -> float:
        found = first and compare(first, fastest[name], SPEED)
        return found.ratio if found else 1

    lead = max(fastest, key=speed, default=None)
    gaps = {
        name: _gap(fastest[lead], trial, len(names))
        for name, trial in fastest.items()
        if lead and name != lead
    }
    rivals = {name: _verdict(gap, name in incomplete) for name, gap in gaps.items()}
    is_tie = "tied" in rivals.values()

    def standing(name: str) -> Standing:
        trial, gap = fastest.get(name), gaps.get(name)
        absent = "inconclusive" if name in incomplete else "unusable"
        leading = "tied" if is_tie else "fastest"
        changed = _changed(first.result, trial.result) if first and trial else None
        return Standing(
            variant=name,
            vllm=next(filter(None, (trial.server.vllm for trial in own[name])), None),
            trial=trial.id if trial else None,
            verdict=leading if name == lead else rivals.get(name, absent),
            ratio=1.0 if name == lead else gap.ratio if gap else None,
            ratio_ci=gap.interval if gap and name not in incomplete else None,
            changed_answers=None if trial is first else changed,
        )

    standings = [standing(name) for name in names]
    is_open = not gaps or any(standing.verdict == "inconclusive" for standing in standings)
    return VariantVerdict(
        workload=trials[0].workload.key,
        verdict="inconclusive" if is_open else "tie" if is_tie else "winner",
        winner=None if is_open or is_tie else lead,
        chosen=next((s.variant for s in standings if s.verdict in _LEADING), None),
        standings=standings,
        caveats=list(_caveats(fastest, gaps, trials, incomplete)) if fastest else [],
    )


def _may_be_faster(own: Sequence[Assessed], trials: Sequence[Assessed], is_sweep: bool) -> bool:
    """Whether a setting of this variant was disturbed, or has not been measured yet."""
    wanted, had = (
        {(s.candidate, is_sweep and s.n) for t in some if (s := t.setting).n and not s.varies_n}
        for some in (trials, own)
    )
    return not own or wanted != had or any(trial.result.is_disturbed for trial in own)


def _gap(leader: Assessed, other: Assessed, variants: int) -> Comparison | None:
    # Bonferroni's correction: any two of the variants could have come out apart by chance.
    gap = compare(leader, other, SPEED, TIE, 1 - (1 - CONFIDENCE) / comb(variants, 2))
    if gap is None or _ran_together(leader, other):
        return gap
    # They also differ by the hour, the node or the GPU, which no round averages out.
    return replace(gap, drift=gap.drift * Estimate(1, 2 * assumed_drift(other) ** 2))


def _ran_together(a: Assessed, b: Assessed) -> bool:
    return all(x.took_turns_with(y) for x, y in zip(a.each_round(), b.each_round(), strict=False))


def _verdict(gap: Comparison | None, may_be_faster: bool) -> str:
    if may_be_faster or not (gap and gap.interval):
        return "inconclusive"
    return "slower" if gap.verdict == "worse" else "tied"


def _changed(a: Result, b: Result) -> float | None:
    pairs = [pair for pair in zip(a.answer_hashes, b.answer_hashes, strict=False) if all(pair)]
    return sum(x != y for x, y in pairs) / len(pairs) if a.can_repeat and pairs else None


def _caveats(
    fastest: dict[str, Assessed],
    gaps: dict[str, Comparison | None],
    trials: Sequence[Assessed],
    incomplete: set[str],
) -> Iterator[str]:
    if incomplete:
        yield f"Not every setting has a valid measurement under {', '.join(sorted(incomplete))}."
    findings = (found for trial in fastest.values() for found in trial.result.findings)
    if waived := sorted({f.code for f in findings if f.waived and f.code in DISTURBANCES}):
        yield f"The intervals ignore the waived {', '.join(waived)}, so this may be chance."
    if any(gap and not gap.interval for gap in gaps.values()):
        yield "The samples are too few to give an interval."
    first, *others = fastest.values()
    if not all(_ran_together(first, other) for other in others):
        yield (
            "The variants did not all take turns on the same GPUs in one command, so the intervals "
            "are wider. To narrow them, apply with --fresh and without --parallel."
        )
    results = (trial.result for trial in trials)
    if failed := [r.label for r in results if r.status == "failed" and r.variant in fastest]:
        yield f"These failed, and are left out: {', '.join(dict.fromkeys(failed))}."
    gpus = {name: trial.setting.gpus for name, trial in fastest.items()}
    if len(set(gpus.values())) > 1:
        counts = ", ".join(f"{number} under {name}" for name, number in gpus.items())
        yield f"Speeds are of one server, whatever its number of GPUs: {counts}."
