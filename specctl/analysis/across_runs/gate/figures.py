"""The gate's checks on speed, latency, acceptance and capacity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from specctl.analysis import metrics
from specctl.analysis.across_runs.gate.verdicts import Aspect, Check, unproved
from specctl.analysis.compare import MARGIN, USUAL_ROUNDS, compare
from specctl.analysis.guards import has_lost_cache_hits
from specctl.analysis.metrics import Metric, latency
from specctl.analysis.pass_guards import pass_guards
from specctl.analysis.results import Assessed
from specctl.record.results import DISTURBANCES, Result

_CLEARLY_FEWER, _CLEARLY_MORE_FAILED = 0.05, 0.01  # shares of all requests


@dataclass(frozen=True)
class _Figure:
    aspect: Aspect
    field: str  # of a result
    name: str
    metric: Metric
    text: Callable[[float], str]
    margins: float = 1  # Latencies are noisier than throughput, and their tails more so.
    slack: float = 0  # a change too small to matter, whatever its share


def _latency(field: str, name: str, quantile: float, margins: float, slack: float) -> _Figure:
    def text(ms: float) -> str:
        return f"{ms:.{0 if ms >= 100 else 1}f} ms"

    return _Figure("latency", field, name, latency(field, quantile), text, margins, slack)


_THROUGHPUT = _Figure("throughput", "tokens_per_s", "tokens/s", metrics.SPEED, "{:.1f}".format)
_MAX_RATE = _Figure("capacity", "max_rate", "highest rate", metrics.SPEED, "{:.3g}/s".format, 2)
_ACCEPTANCE = _Figure(
    "acceptance", "tokens_per_step", "tokens per step", metrics.ACCEPTANCE, "{:.2f}".format
)
_KV_CACHE = _Figure(
    "capacity", "kv_cache_tokens", "KV cache tokens", metrics.KV_CACHE, "{:,.0f}".format
)
_LATENCIES = (
    _latency("ttft_ms", "TTFT", 0.5, margins=2, slack=3),
    _latency("ttft_ms", "TTFT p90", 0.9, margins=4, slack=6),
    _latency("tpot_ms", "TPOT", 0.5, margins=2, slack=0.1),
    _latency("tpot_ms", "TPOT p90", 0.9, margins=4, slack=0.2),
)


def timed_checks(a: Assessed, b: Assessed, margin: float) -> list[Check]:
    """Times that are in doubt prove nothing, but for a loss that lasted while they took turns."""
    checks = list(_timed_checks(a, b, margin))
    if doubt := _timing_doubt(a, b):
        has_lasted = a.took_turns_with(b) and len(a.boots) >= USUAL_ROUNDS
        return [doubt, *(c for c in checks if has_lasted and c.verdict == "regressed")]
    return checks


def counted_checks(a: Assessed, b: Assessed, margin: float) -> Iterator[Check]:
    """These do not depend on the clock, so a noisy machine is no reason to widen their margin."""
    old, new, margin = a.result, b.result, min(margin, MARGIN)
    # Another method or N trades acceptance for the cost of a step, and throughput judges that.
    if not new.is_baseline and (old.method, old.n) == (new.method, new.n):
        yield _check(_ACCEPTANCE, a, b, margin) or _unreported(_ACCEPTANCE, old)
    if old.kv_cache_tokens or new.kv_cache_tokens:
        yield _check(_KV_CACHE, a, b, margin) or _unreported(_KV_CACHE, old)
    before, after = (metrics.cache_hit_rate(trial) for trial in (a, b))
    if has_lost_cache_hits(before, after):
        detail = f"prefix cache hit rate {before:.0%} -> {after:.0%}"
        yield Check(aspect="capacity", verdict="regressed", detail=detail)


def _timed_checks(a: Assessed, b: Assessed, margin: float) -> Iterator[Check]:
    """At a fixed rate, throughput is what was offered. At the highest, latency is at the limit."""
    if b.load.is_capacity:
        yield _capacity_check(a, b, margin)
        return
    figures = [] if a.result.overloaded or b.result.overloaded else list(_LATENCIES)
    if b.workload.rate:
        yield from _service_checks(a, b)
    else:
        figures.insert(0, _THROUGHPUT)
    yield from filter(None, (_check(figure, a, b, margin) for figure in figures))


def _timing_doubt(a: Assessed, b: Assessed) -> Check | None:
    aspect: Aspect = "latency" if b.workload.rate else "throughput"
    aspect = "capacity" if b.load.is_capacity else aspect
    first, second = (trial.boots[0].boot.machine.hardware for trial in (a, b))
    if first != second:
        detail = f"A ran on {first} and B on {second}, so their times cannot be compared"
        return unproved(aspect, detail, "Measure both on one machine.")
    for side, trial in (("A", a), ("B", b)):
        # Its result also has its baseline's disturbances, whose times are not in use here.
        unwaived = {found.code for found in trial.result.doubts} & set(DISTURBANCES)
        for found in (f for m in trial.boots for f in (*pass_guards(m), *m.outcome.findings)):
            if found.code in unwaived:
                fix = f"Measure on a quiet machine, or waive {found.code}."
                return unproved(aspect, f"{side}'s timing is unreliable: {found.message}", fix)
    return None


def _check(figure: _Figure, a: Assessed, b: Assessed, margin: float) -> Check | None:
    before = figure.metric.value(a)
    allowed = max(figure.margins * margin, figure.slack / before) if before else 0
    if not (before and (found := compare(a, b, figure.metric, allowed))):
        return None
    change = found.ratio - 1
    interval = found.interval and (found.interval[0] - 1, found.interval[1] - 1)
    has_width = interval and interval[0] < interval[1]
    spread = "; 95% interval {:+.0%} to {:+.0%}".format(*interval) if interval and has_width else ""
    values = f"{figure.text(before)} -> {figure.text(before * found.ratio)}"
    detail = f"{figure.name} {values} ({change:+.0%}{spread})"
    facts = {"figure": figure.name, "field": figure.field, "change": change, "change_ci": interval}
    if found.is_no_worse or found.verdict == "worse":
        verdict = "safe" if found.is_no_worse else "regressed"
        return Check(aspect=figure.aspect, verdict=verdict, detail=detail, **facts)
    if not interval:
        detail += ", and the samples give no interval"
    elif found.gain < -allowed:
        detail += ", which may be noise"
    else:
        detail += f", which does not rule out a loss of {2 * allowed:.0%}"
    rounds = found.rounds_to_settle()
    fix = f"Measure {rounds} rounds of each." if rounds else "Measure more prompts."
    return unproved(figure.aspect, detail, fix).model_copy(update=facts | {"rounds": rounds or 0})


def _unreported(figure: _Figure, old: Result) -> Check:
    side = "B" if getattr(old, figure.field) else "A"
    detail = f"{side}'s server did not report its {figure.name}"
    return unproved(figure.aspect, detail, "Look for a flag that turns its statistics or log off.")


def _capacity_check(a: Assessed, b: Assessed, margin: float) -> Check:
    if check := _check(_MAX_RATE, a, b, margin):
        return check
    if a.result.max_rate:
        return Check(aspect="capacity", verdict="regressed", detail="no rate meets the slo in B")
    return unproved("capacity", "no rate meets the slo in A")


def _service_checks(a: Assessed, b: Assessed) -> Iterator[Check]:
    """Whether B copes with a fixed rate as A does. Latencies cover only answered requests."""
    old, new = a.result, b.result
    if old.overloaded and new.overloaded:
        yield unproved("latency", "neither run keeps up with this rate", "Measure a lower rate.")
    elif old.overloaded or new.overloaded:
        side, verdict = ("A", "regressed") if new.overloaded else ("B", "safe")
        detail = f"only {side} keeps up with this rate"
        yield Check(aspect="latency", verdict=verdict, detail=detail)
    if new.workload.slo:
        yield _slo_check(old, new)
    before, after = _failed_share(a), _failed_share(b)
    if after > before:
        verdict = "regressed" if after > before + _CLEARLY_MORE_FAILED else "inconclusive"
        detail = f"{before:.1%} -> {after:.1%} of requests failed"
        yield Check(aspect="latency", verdict=verdict, detail=detail, fix="See the server's log.")


def _slo_check(old: Result, new: Result) -> Check:
    before, after = old.slo_attainment or 0, new.slo_attainment or 0
    detail = f"{before:.0%} -> {after:.0%} of requests meet the slo"
    if not new.slo_met and after < before - _CLEARLY_FEWER:
        return Check(aspect="latency", verdict="regressed", detail=detail)
    if new.slo_met or not old.slo_met:
        return Check(aspect="latency", verdict="safe", detail=detail)
    fix = "The server is near its limit. Compare capacity instead, with `rate: max`."
    return unproved("latency", f"{detail}, which is now below its percentile", fix)


def _failed_share(trial: Assessed) -> float:
    passes = [timed for samples in trial.comparable for timed in samples.passes]
    return sum(len(timed.errors) for timed in passes) / sum(len(timed.tokens) for timed in passes)
