"""Why a setting wins or loses, and what would help."""

from collections.abc import Iterator, Sequence

from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render.figures import load_name, where

# Rules of thumb. A good draft has 75% of its first tokens accepted, and takes a fifth of a step.
_POOR_DRAFT, _LARGE_SHARE = 0.5, 1 / 3
NOTICEABLY = 1.05


def why(results: Sequence[Result], run: Run) -> Iterator[str]:
    """In a closed loop, a speed-up is the tokens that a step yields over what a step costs."""
    # A running baseline may itself speculate.
    is_plain = all(r.tokens_per_step == 1 for r in run.results if r.is_baseline and r.setting.url)
    timed = (r for r in results if r.concurrency and r.speedup and r.tokens_per_step)
    timed = (r for r in timed if r.mean_accepted_length or not r.setting.is_scheduled)
    if not (closed := [result for result in timed if result.is_trusted]) or not is_plain:
        return
    ends = [pick(closed, key=lambda result: result.concurrency or 0) for pick in (min, max)]
    costs = dict.fromkeys(
        f"{(r.tokens_per_step or 1) / (r.speedup or 1):.2f}x as long {where(r, run)}" for r in ends
    )
    tokens, accepted = ends[-1].tokens_per_step or 1, ends[-1].mean_accepted_length or 0
    mixed = ", counting the steps with no draft" if accepted > NOTICEABLY * tokens else ""
    yield (
        f"A step yields {tokens:.2f} tokens instead of one{mixed}. With its share of the "
        f"prefills, it takes {' and '.join(costs)}."
    )
    weakest = min(closed, key=lambda result: result.speedup or 0)
    if remedy := next(_remedies(weakest), None):
        yield f"At {load_name(weakest, run.results)}, {remedy}."


def _remedies(result: Result) -> Iterator[str]:
    """What holds a setting back and what would help, the likeliest cause first."""
    step, accepted = result.step_ms, result.per_position or []
    if result.in_graph is False:
        yield "its batches exceed the full CUDA graphs, so raise `max_cudagraph_capture_size`"
    if step and (share := step.host / step.total) > _LARGE_SHARE:
        yield f"{share:.0%} of a step is spent waiting for the host, so more CPU may help"
    if accepted and accepted[0] < _POOR_DRAFT and not result.setting.is_adaptive:
        yield f"only {accepted[0]:.0%} of first draft tokens are accepted, so try a better draft"
    if step and (share := step.draft / step.total) > _LARGE_SHARE:
        yield f"drafting takes {share:.0%} of a step, so try a smaller draft or another backend"
    if (result.speedup or 1) < 1 and (result.n or 0) > 1 and not result.setting.varies_n:
        yield "the draft tokens cost more than they save, so a smaller N would lose less"


def slowest_requests(run: Run) -> Iterator[str]:
    """Where most requests gain and the slowest do not, a table at p95 seems to deny the gain."""
    for result in run.chosen_results if run.verdict == "speculate" else ():
        baseline = run.result(result.baseline)
        ours, theirs = result.latency_ms, baseline and baseline.latency_ms
        if ours and theirs and NOTICEABLY * ours.p50 < theirs.p50 and ours.p95 > theirs.p95:
            yield (
                f"Median latency falls from {theirs.p50:,.0f} to {ours.p50:,.0f} ms "
                f"{where(result, run)}, but the slowest requests do not gain: p95 is "
                f"{ours.p95:,.0f} ms instead of {theirs.p95:,.0f}."
            )
            return
