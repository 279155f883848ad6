"""The best measured setting for each workload, and what to try next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf, log
from statistics import fmean

from specctl.record.model import LatencyLimits
from specctl.record.results import DISTURBANCES, Recommendation, Result

# Settings closer than this are tied, however narrow their intervals.
TIE = 0.01
_FALLEN_OFF = 0.25


def by_workload(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[result.workload.key].append(result)
    return groups


def within_limits(result: Result, limits: LatencyLimits) -> bool:
    pairs = ((result.ttft_ms, limits.ttft), (result.tpot_ms, limits.tpot))
    flags = (not (limit and measured) or measured.p90 <= limit for measured, limit in pairs)
    return result.slo_met is not False and all(flags)


def ranking(results: Sequence[Result], limits: LatencyLimits) -> list[tuple[float, Result]]:
    """One workload's usable settings with their merit, best first.

    A candidate's is its speed-up times the mean of its baseline's boots, which puts settings
    from different invocations, and with different flags, on one scale.
    """
    plain: dict[str, list[float]] = defaultdict(list)
    for result in results:
        if result.is_baseline and result.merit:
            plain[result.setting.key].append(result.merit)
    beaten = {result.trial for result in results if result.status == "ok" and not result.merit}

    def score(result: Result) -> float | None:
        if result.speedup or (result.is_baseline and result.merit):
            return (result.speedup or 1) * fmean(plain[result.setting.without_speculation().key])
        return result.merit if result.baseline in beaten else None

    usable = (result for result in results if result.is_trusted and within_limits(result, limits))
    scored = [(merit, result) for result in usable if (merit := score(result))]
    return sorted(scored, key=lambda pair: -pair[0])


@dataclass(frozen=True)
class Contender:
    """One setting, over the workloads on which it is to be chosen."""

    ranked: Sequence[tuple[float, Result]]

    @property
    def results(self) -> list[Result]:
        return [result for _, result in self.ranked]

    @property
    def score(self) -> float:
        return fmean(log(score) for score, _ in self.ranked)

    @property
    def reach(self) -> float:
        """Half of its interval, as a logarithm."""
        ends = [r.speedup_ci if r.speedup else r.merit_ci for r in self.results]
        return fmean(log(end[1] / end[0]) / 2 if end else inf for end in ends)

    @property
    def is_proven(self) -> bool:
        """Whether it is the plain server, or known to beat it."""
        gain = fmean(log(result.speedup or 1) for result in self.results)
        outlasts = any(not result.speedup for result in self.results)  # an overloaded baseline
        return self.results[0].is_baseline or outlasts or gain > self.reach


def _cost(result: Result) -> tuple[bool, bool, int, bool]:
    """A draft takes memory from the KV cache, and a larger N wastes more under load."""
    setting = result.setting
    return bool(setting.n), bool(setting.draft), setting.n or 0, setting.is_scheduled


def choose(
    contenders: Sequence[Contender], is_search: bool = False
) -> tuple[Contender, list[Contender]]:
    """The cheapest of those that cannot be told from the fastest, and the others among them.

    A search was asked for the fastest N, and its few values lie far apart, so there the cheapest
    candidate gets the N that measured best.
    """
    proven = [one for one in contenders if one.is_proven] or contenders
    leader = max(proven, key=lambda one: one.score)

    def is_tied(one: Contender) -> bool:
        reaches = [c.reach**2 for c in (one, leader) if not c.results[0].is_baseline]
        # A shared baseline cancels, and leaves two boots, just as in each one's speed-up.
        is_shared = one.results[0].baseline == leader.results[0].baseline
        is_shared &= all(result.speedup for result in leader.results)
        doubt = fmean(reaches or [0]) if is_shared else sum(reaches)
        return leader.score - one.score <= max(TIE, float(doubt**0.5))

    tied = sorted(filter(is_tied, contenders), key=lambda one: -one.score)
    eligible = [one for one in tied if one in proven]
    if all(result.record_version == 1 for one in contenders for result in one.results):
        top = max(one.score for one in contenders)  # Such a run exports what it always has.
        eligible = [one for one in contenders if top - one.score <= TIE]
    elif is_search:
        names = {(one.results[0].candidate, one.results[0].variant): one for one in eligible[::-1]}
        eligible = list(names.values())
    best = min(eligible, key=lambda one: _cost(one.results[0]))
    return best, [one for one in tied if one is not best]


def recommend(
    results: Sequence[Result],
    limits: LatencyLimits,
    allowed: Mapping[str, Sequence[int]],
    is_search: bool = False,
) -> list[Recommendation]:
    """`allowed` holds each candidate's values of N in the lock."""
    return [
        _recommend(group, limits, allowed, is_search)
        for group in by_workload(results).values()
        if any(
            result.speedup
            or (result.n and result.slo_met is False)
            or (result.n and result.merit_ci)
            for result in group
        )
    ]


def speedup_text(result: Result) -> str:
    interval = "no interval"
    if result.speedup_ci:
        interval = f"{result.speedup_ci[0]:.2f} to {result.speedup_ci[1]:.2f}"
    return f"{result.speedup:.2f}x ({interval})" if result.speedup else "-"


def _recommend(
    results: Sequence[Result],
    limits: LatencyLimits,
    allowed: Mapping[str, Sequence[int]],
    is_search: bool,
) -> Recommendation:
    best, tied = None, list[Result]()
    if ranked := ranking(results, limits):
        chosen, others = choose([Contender([pair]) for pair in ranked], is_search)
        best = chosen.results[0]
        tied = [r for one in others for r in one.results if r.setting.key != best.setting.key]
    is_conclusive = best is not None and best.speedup_verdict != "inconclusive"
    return Recommendation(
        dataset=results[0].dataset,
        concurrency=results[0].concurrency,
        rate=results[0].workload.rate,
        temperature=results[0].temperature,
        trial=best.trial if best else None,
        candidate=best.candidate if best else None,
        method=best.method if best else None,
        n=best.n if best else None,
        variant=best.variant if best else None,
        speedup=best.speedup if best and is_conclusive else None,
        summary=_summary(best, tied, results, limits),
        tied=[result.trial for result in tied],
        advice=list(_advice(best, tied, results, allowed)) if best else [],
    )


def _summary(
    best: Result | None, tied: Sequence[Result], results: Sequence[Result], limits: LatencyLimits
) -> str:
    if best and not (best.is_baseline or best.speedup):
        return f"{best.label}, where the plain server does not cope"
    if best and not best.is_baseline:
        is_open = best.speedup_verdict == "inconclusive"
        return (
            f"{best.label}, whose speed-up is inconclusive"
            if is_open
            else f"{best.label}, {speedup_text(best)}"
        )
    if any(found.code in DISTURBANCES for result in results for found in result.doubts):
        return "inconclusive, as the measurement was disturbed"
    if best is None:
        if all(result.overloaded for result in results):
            return "no setting keeps up with this rate"
        has_limits = limits.ttft or limits.tpot or any(r.slo_met is False for r in results)
        return "no setting meets the latency limit" if has_limits else "no setting is usable"
    if any(result.n for result in tied):
        return "no speculation, as no gain over the plain server is proven"
    has_barred = any(result.n and not result.is_trusted for result in results)
    return (
        f"no speculation: nothing {'usable' if has_barred else 'measured'} beats the plain server"
    )


def _advice(
    best: Result,
    tied: Sequence[Result],
    results: Sequence[Result],
    allowed: Mapping[str, Sequence[int]],
) -> Iterator[str]:
    if tied:
        rounds = min(len(result.samples) for result in (best, *tied))
        more = (
            "load.rounds: 3 may tell them apart"
            if rounds < 3
            else "more rounds may tell them apart"
        )
        names = ", ".join(dict.fromkeys(result.label for result in tied))
        is_cheapest = all(_cost(best) <= _cost(result) for result in tied)
        yield f"It ties with {names}{', and is the cheaper choice' * is_cheapest}; {more}."
    if best.is_baseline or best.setting.is_scheduled:
        return  # A schedule's later positions are not always drafted, and N is only its bound.
    family = [r for r in results if r.candidate == best.candidate and r.n and r.merit]
    curve = max((result.per_position or [] for result in family), key=len)
    fallen = next((at for at, share in enumerate(curve, 1) if share < _FALLEN_OFF), None)
    if fallen:
        yield f"Acceptance falls below {_FALLEN_OFF:.0%} at position {fallen}."
    values = allowed.get(best.candidate) or []
    if len(values) > 1 and best.n == max(values):
        more = "but little is accepted beyond it" if fallen else "so try a larger one"
        yield f"N={best.n} is the largest in the range, {more}."
    elif len(values) > 1 and best.n == min(values) > 1 and not tied:
        yield f"N={best.n} is the smallest in the range, so try a smaller one."
    elif len(values) == 1:
        yield "Only one N was measured: `specctl tune` looks for the best."
