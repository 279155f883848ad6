"""The gate's checks on answers: the same tokens where greedy, and as good in any case."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from statistics import fmean

from specctl.analysis.across_runs.gate.verdicts import Check, Verdict, unproved
from specctl.analysis.quality.checks import side_of
from specctl.analysis.quality.fidelity import judge_comparisons
from specctl.analysis.quality.marks import Paired
from specctl.analysis.quality.verdict import compare_quality
from specctl.analysis.results import Assessed
from specctl.common.codes import Fidelity
from specctl.experiment.samples import TokenComparison

_LEAST_REPEATED = 0.25  # Below this share of A's answers, a fault would hide among them.
_FALSE_ALARMS = 0.005
_SCORE_THEM = "`specctl upgrade` asks the server whether they differ only at near-ties."
_VERDICTS: dict[str | None, Verdict] = {
    **dict.fromkeys(("identical", "ties", "same"), "safe"),
    **dict.fromkeys(("mismatch", "worse"), "regressed"),
}


def output_check(a: Assessed, b: Assessed, scored: bool) -> Check | None:
    """None where no answer is greedy. With `scored`, both were compared with one original."""
    prompts = [pair for pair in zip(_hashes(a), _hashes(b), strict=False) if all(pair)]
    if not prompts:
        return None
    is_batched, server = b.result.workload.is_batched, b.boots[0].boot.readback
    if (
        scored
        and judge_comparisons(_against_original(a), [], server, is_batched).verdict == "mismatch"
    ):
        fix = "It has changed since that run. Restore it, or apply the recipe again."
        return unproved("output", "the old engine no longer gives the original run's answers", fix)
    changed = sum(not set(new) <= set(old) for old, new in prompts)
    if not changed:
        detail = f"all {len(prompts)} greedy answers have A's tokens"
        return Check(aspect="output", verdict="safe", detail=detail)
    if scored and any(found.answers for found in _against_original(b)):
        judged = judge_comparisons(_against_original(b), _against_original(a), server, is_batched)
        check = unproved("output", f"against the original run, {judged.detail}")
        check.verdict = _VERDICTS.get(judged.verdict, "inconclusive")
        if check.verdict == "inconclusive":
            check.fix = "Measure at concurrency 1, or with VLLM_BATCH_INVARIANT=1."
        return check
    check = unproved("output", f"{changed} of {len(prompts)} greedy answers changed", _SCORE_THEM)
    if scored:
        check.fix = "The original kept no tokens to compare with. Apply it without `private`."
    if repeated := _as_repeatable(prompts):
        check.verdict, check.fix = "safe", None
        check.detail += f", no more than between A's own boots ({repeated:.0%} of answers repeat)"
    return check


def seeded_check(a: Assessed, b: Assessed) -> Check:
    """Where every answer is sampled. Each boot's first pass has the same seeds."""
    firsts = ([boot.passes[0].answer_hashes for boot in t.comparable] for t in (a, b))
    old, new = (zip(*hashes, strict=False) for hashes in firsts)
    prompts = [([*x], [*y]) for x, y in zip(old, new, strict=False) if all(x) and all(y)]
    if prompts and (all(set(y) <= set(x) for x, y in prompts) or _as_repeatable(prompts)):
        return Check(aspect="output", verdict="safe", detail="the same seeds give A's answers")
    detail = "no answer is greedy or graded, and the same seeds give other answers"
    return unproved("output", detail, "Add 0 to load.temperature.")


def quality_checks(a: Assessed, b: Assessed, is_identical: bool, trials: int) -> Iterator[Check]:
    """Marks, and the sampling test. `trials` share the false alarms."""
    rounds = min(len(a.boots), len(b.boots))
    theirs, ours = (side_of(trial, rounds) for trial in (a, b))
    if not (theirs and ours):
        if not is_identical:
            detail = f"{'B' if theirs else 'A'} was measured before answers were graded"
            yield unproved("quality", detail, "Apply it again.")
        return
    fidelity: Fidelity | None = "identical" if is_identical else None
    for found in compare_quality(ours, replace(theirs, name="A"), fidelity, trials).checks:
        verdict = _VERDICTS.get(found.verdict, "inconclusive")
        is_cut = found.name == "finished"
        fix = "Raise load.max_tokens." if is_cut else "Measure more prompts or rounds."
        if found.name != "tokens":
            is_open = verdict == "inconclusive"
            yield Check(
                aspect="quality", verdict=verdict, detail=found.detail, fix=fix if is_open else None
            )


def _hashes(trial: Assessed) -> list[list[str]]:
    """For each prompt, the hash of every greedy answer to it."""
    if all(untimed := [boot.outcome.greedy_hashes for boot in trial.boots]):
        return [[*filter(None, hashes)] for hashes in zip(*untimed, strict=False)]
    by_prompt: list[list[str]] = []
    for one in (one for boot in trial.comparable for one in boot.passes if trial.result.can_repeat):
        by_prompt += [[] for _ in one.answer_hashes[len(by_prompt) :]]
        sampled = set(one.sampled)
        for place, answer in enumerate(one.answer_hashes):
            if answer and place not in sampled:
                by_prompt[place].append(answer)
    return by_prompt


def _as_repeatable(prompts: Sequence[tuple[list[str], list[str]]]) -> float | None:
    """Batching changes rounding, so A may differ from itself. If B's answers are A's as often as
    A's own are, this is that share."""
    prompts = [(old, new) for old, new in prompts if len(old) > 1]
    own = [fmean(x == y for x, y in combinations(old, 2)) for old, _ in prompts]
    across = [fmean(x == y for x, y in product(old, new)) for old, new in prompts]
    if not own or not _LEAST_REPEATED <= fmean(own) < 1:
        return None
    paired = Paired([ours - theirs for ours, theirs in zip(across, own, strict=True)])
    return fmean(own) if paired.rules_out_a_loss and paired.chance > _FALSE_ALARMS else None


def _against_original(trial: Assessed) -> list[TokenComparison]:
    return [found for one in trial.boots if (found := one.outcome.against_original)]
