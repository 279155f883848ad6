"""The best measured setting for each workload, and what to try next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from specctl.methods.catalog import BASELINE
from specctl.record.model import LatencyLimits
from specctl.record.results import Recommendation, Result

# Settings closer than this are tied, and the smaller N wins: it wastes less under load.
TIE = 0.01
_FALLEN_OFF = 0.25


def by_workload(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[result.workload.key].append(result)
    return groups


def within_limits(result: Result, limits: LatencyLimits) -> bool:
    pairs = ((result.ttft_ms, limits.ttft), (result.tpot_ms, limits.tpot))
    return all(not (limit and measured) or measured.p90 <= limit for measured, limit in pairs)


def ranking(results: Sequence[Result], limits: LatencyLimits) -> list[tuple[float, Result]]:
    """One workload's usable settings with their throughput, best first.

    A candidate's is its speed-up times the mean of its baseline's boots, which puts settings
    from different invocations, and with different flags, on one scale.
    """
    plain: dict[str, list[float]] = defaultdict(list)
    for result in results:
        if result.is_baseline and result.tokens_per_s:
            plain[result.setting.key].append(result.tokens_per_s)
    scored = [
        ((result.speedup or 1) * fmean(plain[result.setting.without_speculation().key]), result)
        for result in results
        if result.status == "ok"
        and (result.speedup or result.is_baseline)
        and within_limits(result, limits)
        and all(found.code != "unfaithful-sampler" for found in result.findings)
    ]
    return sorted(scored, key=lambda pair: -pair[0])


def recommend(
    results: Sequence[Result], limits: LatencyLimits, allowed: Mapping[str, Sequence[int]]
) -> list[Recommendation]:
    """`allowed` holds each candidate's values of N in the lock."""
    return [
        _recommend(group, limits, allowed)
        for group in by_workload(results).values()
        if any(result.speedup for result in group)
    ]


def speedup_text(result: Result) -> str:
    interval = "no interval"
    if result.speedup_ci:
        interval = f"{result.speedup_ci[0]:.2f} to {result.speedup_ci[1]:.2f}"
    return f"{result.speedup:.2f}x ({interval})" if result.speedup else "-"


def _recommend(
    results: Sequence[Result], limits: LatencyLimits, allowed: Mapping[str, Sequence[int]]
) -> Recommendation:
    ranked = ranking(results, limits)
    tied = [result for score, result in ranked if score >= ranked[0][0] * (1 - TIE)]
    best = min(tied, key=lambda result: result.n or 0, default=None)
    if best is None:
        has_limits = limits.ttft or limits.tpot
        summary = "no setting meets the latency limit" if has_limits else "no setting is usable"
    elif best.is_baseline:
        summary = "no speculation: nothing measured beats the plain server"
    else:
        summary = f"{best.label}, {speedup_text(best)}"
    others = [result for _, result in ranked if result is not best and result.speedup]
    return Recommendation(
        dataset=results[0].dataset,
        concurrency=results[0].concurrency,
        temperature=results[0].temperature,
        trial=best.trial if best else None,
        candidate=best.candidate if best else None,
        method=best.method if best else None,
        n=best.n if best else None,
        speedup=best.speedup if best else None,
        summary=summary,
        advice=list(_advice(best, others, results, allowed)) if best else [],
    )


def _advice(
    best: Result,
    others: Sequence[Result],
    results: Sequence[Result],
    allowed: Mapping[str, Sequence[int]],
) -> Iterator[str]:
    if best.method == BASELINE:
        if others and others[0].speedup_verdict == "inconclusive":
            yield f"{others[0].label} is within the noise of it: more repeats would tell."
        return
    if best.speedup_verdict == "inconclusive":
        yield "The gain is inconclusive: raise load.repeats or load.rounds."
    elif rival := next((other for other in others if _noise_could_swap(best, other)), None):
        yield f"{rival.label} is within the noise of it."
    if best.setting.is_scheduled:
        return  # Its later positions are not always drafted, and N is only its upper bound.
    family = [r for r in results if r.candidate == best.candidate and r.n and r.speedup]
    curve = max((result.per_position or [] for result in family), key=len)
    fallen = next((at for at, share in enumerate(curve, 1) if share < _FALLEN_OFF), None)
    if fallen:
        yield f"Acceptance falls below {_FALLEN_OFF:.0%} at position {fallen}."
    values = allowed.get(best.candidate) or []
    if len(values) > 1 and best.n == max(values):
        more = "but little is accepted beyond it" if fallen else "so try a larger one"
        yield f"N={best.n} is the largest in the range, {more}."
    elif len(values) > 1 and best.n == min(values) > 1:
        yield f"N={best.n} is the smallest in the range, so try a smaller one."
    elif len(values) == 1:
        yield "Only one N was measured: `specctl tune` looks for the best."


def _noise_could_swap(best: Result, other: Result) -> bool:
    """Either one's interval reaches the other's figure."""
    ours, theirs = best.speedup or 0, other.speedup or 0
    could_fall = best.speedup_ci is not None and best.speedup_ci[0] <= theirs
    return could_fall or (other.speedup_ci is not None and other.speedup_ci[1] >= ours)
