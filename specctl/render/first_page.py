"""What the report's first page adds to the verdict: key figures, limits, and answers' quality."""

from collections.abc import Iterator

from specctl.common.text import sentence
from specctl.lock.model import Lock
from specctl.record.run import Run, listing_of
from specctl.render.figures import cell, interval_scope, unit_of
from specctl.render.savings import HOURS_A_MONTH

_SAME_TOKENS = ("identical", "ties")
_MANY_CUT = 0.05  # the share of answers


def key_figures(run: Run, lock: Lock) -> Iterator[tuple[str, str, str]]:
    """For the report's first page: a heading, a figure, and the baseline's beside it."""
    chosen = run.chosen_results
    if speedups := listing_of(run, []).speedups:
        interval = f"95% interval: {cell(chosen[0], 'speedup_ci')}"
        spread = "from the worst load to the best"
        yield "Speed-up", speedups, spread if len(chosen) > 1 else interval
    sized = [result for result in chosen if result.gpus_needed]
    if best := max(sized, key=lambda result: result.gpus_needed or 0, default=None):
        ours, baseline = best.gpus_needed or 0, run.result(best.baseline)
        theirs = baseline.gpus_needed if baseline else None
        yield f"Number of {unit_of(best)}s", str(ours), f"baseline: {theirs}" if theirs else ""
        if month := lock.cost and lock.cost.gpu_hour and lock.cost.gpu_hour * HOURS_A_MONTH:
            against = f"baseline: {theirs * month:,.0f}" if theirs else ""
            yield "Cost a month", f"{ours * month:,.0f}", against


def limits_of(run: Run, lock: Lock) -> Iterator[str]:
    """What someone who did not write the recipe cannot know of these figures."""
    results = run.contender_results or run.chosen_results
    if lock.pins.platform == "cpu":
        yield "This ran on a CPU, so its speed-ups say nothing about a GPU's."
    if run.verdict == "speculate" and all(result.concurrency for result in results):
        yield (
            f"No load above concurrency {max(r.concurrency or 0 for r in results)} was measured. "
            "Speculation usually gains less under more load."
        )
    if any(result.workload.survey and result.concurrency for result in results):
        yield "Speeds and latencies at a concurrency are projected from short timed passes."
    if (cut := max((result.cut_share or 0 for result in results), default=0)) >= _MANY_CUT:
        yield f"{cut:.0%} of answers were cut off at a limit on their tokens."
    if scope := interval_scope(run):
        yield scope


def quality_evidence(run: Run) -> list[str]:
    """The checks on answers, at the load where the most prompts were measured."""
    results = [result for result in run.contender_results if result.fidelity or result.quality]
    if not results:
        return []
    fullest = max(results, key=lambda result: result.measured_prompts or 0)
    checks = fullest.quality.checks if fullest.quality else []
    greedy = next(
        (result.fidelity_detail for result in (fullest, *results) if result.fidelity), None
    )
    lines = [f"greedy decoding: {greedy}"] if greedy else []
    lines += [check.detail for check in checks if check.name != "tokens"]
    return [_are_answers_as_good(run), *map(sentence, lines)] if lines else []


def _are_answers_as_good(run: Run) -> str:
    results = run.contender_results
    verdicts = {result.quality.verdict for result in results if result.quality}
    if "worse" in verdicts or any(result.fidelity == "mismatch" for result in results):
        return f"No. The answers of {results[0].label} failed a check against the baseline's."
    passed = (
        result
        for result in results
        if (result.quality.verdict == "same" if result.quality else result.fidelity in _SAME_TOKENS)
    )
    is_doubted = any(r.kind == "answers_unproven" and r.trial in run.contender for r in run.reasons)
    unproven = {r.workload.traffic for r in results} - {r.workload.traffic for r in passed}
    if not (unproven or is_doubted):
        return f"Yes. The answers of {results[0].label} passed the checks against the baseline's."
    return f"That is not shown yet for {results[0].label}."
