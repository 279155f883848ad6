"""Which variant is the fastest on each workload, or that they tie.

No baseline cancels between variants. So the boots of one variant's fastest setting are held
against those of the other's, round by round, as a candidate's are against its baseline's.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import comb, exp, hypot, log, sqrt

from scipy.special import ndtri

from specctl.analysis.advice import TIE, by_workload, ranking
from specctl.analysis.speedup import add_speedup
from specctl.record.folder import Measurement
from specctl.record.model import LatencyLimits
from specctl.record.results import DISTURBANCES, Result
from specctl.record.variants import Standing, VariantVerdict

# Boots that did not take turns also differ by the hour, node or GPU, which no round averages
# out. That is assumed to be this many times the drift between boots.
_APART = 2
_LEADING = ("fastest", "tied")


@dataclass(frozen=True)
class _Side:
    """A variant's fastest usable setting."""

    result: Result
    rounds: dict[int, Measurement]

    @property
    def prompts(self) -> int:
        return max(len(timed.tokens) for one in self.rounds.values() for timed in one.passes)


@dataclass(frozen=True)
class _Gap:
    """The logarithm of a ratio of speeds, and half of its 95% interval."""

    size: float
    reach: float | None
    was_apart: bool


def judge_variants(
    names: Sequence[str],
    results: Sequence[Result],
    measurements: Sequence[Measurement],
    limits: LatencyLimits,
    is_sweep: bool = True,
) -> list[VariantVerdict]:
    """In a sweep every variant is to have every setting; a search gives each its own N."""
    groups = by_workload(results).values() if len(names) > 1 else ()
    return [_judge(names, group, measurements, limits, is_sweep) for group in groups]


def of_chosen_variants(
    results: Sequence[Result], verdicts: Sequence[VariantVerdict]
) -> list[Result]:
    """Those among which each workload's setting is to be recommended."""
    chosen = {verdict.workload: verdict.chosen for verdict in verdicts}
    return [r for r in results if chosen.get(r.workload.key) in (None, r.variant)]


def variant_to_deploy(
    verdicts: Sequence[VariantVerdict], among: Collection[str | None]
) -> str | None:
    """The first that leads or ties everywhere, or else the one that gives up least."""

    def loss(standings: Sequence[Standing]) -> tuple[int, float]:
        lost = sum(-log(one.ratio or 1) for one in standings if one.verdict not in _LEADING)
        return sum(one.trial is None for one in standings), lost

    by_variant = zip(*(verdict.standings for verdict in verdicts), strict=True)
    eligible = [standings for standings in by_variant if standings[0].variant in among]
    return min(eligible, key=loss)[0].variant if eligible else None


def _judge(
    names: Sequence[str],
    results: Sequence[Result],
    measurements: Sequence[Measurement],
    limits: LatencyLimits,
    is_sweep: bool,
) -> VariantVerdict:
    said = {one.boot.setting.variant: one.boot.readback.vllm for one in measurements}
    standings = {name: Standing(variant=name, vllm=said.get(name)) for name in names}
    verdict = VariantVerdict(
        workload=results[0].workload.key, verdict="inconclusive", standings=[*standings.values()]
    )
    own = {name: [result for result in results if result.variant == name] for name in names}
    doubted = {name for name in names if _may_be_faster(own[name], results, is_sweep)}
    sides = {
        name: _side(ranked[0][1], measurements)
        for name in names
        if (ranked := ranking(own[name], limits))
    }
    for name in doubted:
        standings[name].verdict = "inconclusive"
    if not sides:
        return verdict
    first = next(iter(sides.values()))
    lead = max(sides, key=lambda name: gap.size if (gap := _gap(sides[name], first)) else 0)
    gaps = {name: _gap(side, sides[lead]) for name, side in sides.items() if name != lead}
    for name, side in sides.items():
        standing = standings[name]
        standing.trial, standing.verdict = side.result.trial, "inconclusive"
        if side is not first:
            standing.changed_answers = _changed_answers(first.result, side.result)
        if gap := gaps.get(name):
            _place(standing, gap, len(names), name in doubted)
    others = {standing.verdict for name, standing in standings.items() if name != lead}
    standings[lead].ratio, standings[lead].verdict = 1.0, "tied" if "tied" in others else "fastest"
    if "inconclusive" not in others and gaps:
        verdict.verdict = "tie" if "tied" in others else "winner"
    verdict.winner = lead if verdict.verdict == "winner" else None
    verdict.chosen = next(name for name in sides if standings[name].verdict in _LEADING)
    verdict.caveats = list(_caveats(sides, gaps, results, doubted))
    return verdict


def _side(result: Result, measurements: Sequence[Measurement]) -> _Side:
    own = (one for one in measurements if one.boot.id in result.boot_ids)
    key = result.workload.key
    return _Side(result, {one.boot.round: one for one in own if one.outcome.workload.key == key})


def _may_be_faster(own: Sequence[Result], results: Sequence[Result], is_sweep: bool) -> bool:
    """Whether a setting of this variant was disturbed, or has not been measured yet."""
    wanted, had = (
        {(r.candidate, is_sweep and r.n) for r in some if r.n and not r.setting.is_scheduled}
        for some in (results, own)
    )
    is_disturbed = any(found.code in DISTURBANCES for result in own for found in result.doubts)
    return is_disturbed or not own or wanted != had


def _gap(ours: _Side, theirs: _Side) -> _Gap | None:
    if ours.prompts > theirs.prompts:  # Only the second side is cut to the other's prompts.
        gap = _gap(theirs, ours)
        return gap and _Gap(-gap.size, gap.reach, gap.was_apart)
    rounds = sorted(ours.rounds.keys() & theirs.rounds.keys())
    if not rounds:
        return None
    mine, others = ([side.rounds[number] for number in rounds] for side in (ours, theirs))
    held = ours.result.model_copy(update={"findings": [], "speedup": None, "speedup_ci": None})
    add_speedup(held, mine, others)
    if not held.speedup:
        return None
    apart = sum(_occasion(a) != _occasion(b) for a, b in zip(mine, others, strict=True))
    reach = None
    if held.speedup_ci:
        between = _APART * (held.assumed_drift or 0) * sqrt(2) * apart / len(rounds)
        reach = hypot(log(held.speedup_ci[1] / held.speedup_ci[0]) / 2, ndtri(0.975) * between)
    return _Gap(log(held.speedup), reach, apart > 0)


def _occasion(measurement: Measurement) -> tuple[str, list[int]]:
    return measurement.boot.invocation, measurement.boot.gpus[:1]


def _place(standing: Standing, gap: _Gap, variants: int, may_be_faster: bool) -> None:
    standing.ratio = exp(gap.size)
    if gap.reach is not None and not may_be_faster:
        # Any two of the variants could have come out apart by chance, so they share the 5%.
        reach = gap.reach * float(ndtri(1 - 0.025 / comb(variants, 2)) / ndtri(0.975))
        standing.ratio_ci = (exp(gap.size - reach), exp(gap.size + reach))
        standing.verdict = "slower" if -gap.size > max(reach, TIE) else "tied"


def _changed_answers(a: Result, b: Result) -> float | None:
    pairs = [pair for pair in zip(a.answer_hashes, b.answer_hashes, strict=False) if all(pair)]
    return sum(x != y for x, y in pairs) / len(pairs) if a.can_repeat and pairs else None


def _caveats(
    sides: dict[str, _Side],
    gaps: dict[str, _Gap | None],
    results: Sequence[Result],
    doubted: set[str],
) -> Iterator[str]:
    if doubted:
        yield f"Not every setting has a sound measurement under {', '.join(sorted(doubted))}."
    found = (one for side in sides.values() for one in side.result.findings)
    if waived := sorted({one.code for one in found if one.waived and one.code in DISTURBANCES}):
        yield f"No interval covers what was waived ({', '.join(waived)}), so this may be chance."
    if any(gap and gap.reach is None for gap in gaps.values()):
        yield "There is no interval, for the reason that a speed-up has none."
    if any(gap and gap.was_apart for gap in gaps.values()):
        yield (
            "They did not all take turns on the same GPUs in one call, so the intervals are "
            "wider. --fresh, without --parallel, measures them side by side."
        )
    if failed := [r.label for r in results if r.status == "failed" and r.variant in sides]:
        yield f"Left out, as failed: {', '.join(dict.fromkeys(failed))}."
    gpus = {name: side.result.setting.gpus for name, side in sides.items()}
    if len(set(gpus.values())) > 1:
        counts = ", ".join(f"{number} under {name}" for name, number in gpus.items())
        yield f"Speeds are of one server, whatever its number of GPUs: {counts}."
