"""Holding a result against what the user can afford: latency limits, GPUs and money."""

from collections.abc import Iterator, Sequence
from math import ceil

from specctl.analysis.attainment import attainment, attainment_interval
from specctl.common.findings import Finding, note
from specctl.experiment.samples import Pass
from specctl.experiment.slo import Slo
from specctl.recipe.load import Cost
from specctl.record.results import Result

_MOST_UNANSWERED = 0.05  # where no `slo` says


def hold_to_limits(result: Result, passes: Sequence[Pass], slo: Slo | None) -> None:
    """An overload misses whatever the limits are, and so does a server that drops requests."""
    if slo:
        result.slo_attainment = attainment(passes, slo)
        result.slo_met = result.slo_attainment >= slo.share
    elif sum(p.unanswered for p in passes) > _MOST_UNANSWERED * sum(len(p.tokens) for p in passes):
        result.slo_met = False
    if result.workload.rate == "max":
        result.slo_met = result.max_rate is not None
    elif result.overloaded:
        result.slo_met = False
    elif slo:
        result.findings += _doubt(passes, slo)


def price(result: Result, passes: Sequence[Pass], cost: Cost | None) -> None:
    """Output tokens at the trial's own load, or at `max_rate`. What misses its limits has none."""
    if cost is None or result.slo_met is False:
        return
    gpus, tokens_per_s = result.setting.gpus, result.tokens_per_s
    if result.max_rate:
        lengths = [n for one in passes if not one.is_overloaded for n in one.tokens if n]
        tokens_per_s = result.max_rate * sum(lengths) / len(lengths)
        if cost.requests_per_s:
            result.gpus_needed = gpus_for(cost.requests_per_s, result.max_rate, gpus)
    if cost.gpu_hour and tokens_per_s:
        result.cost_per_million_tokens = cost.gpu_hour * gpus * 1e6 / (3600 * tokens_per_s)


def gpus_for(requests_per_s: float, max_rate: float, gpus_per_replica: int) -> int:
    return ceil(requests_per_s / max_rate) * gpus_per_replica


def _doubt(passes: Sequence[Pass], slo: Slo) -> Iterator[Finding]:
    low, high = attainment_interval(passes, slo)
    if low < slo.share <= high:
        requests = sum(len(one.tokens) for one in passes)
        message = (
            f"{requests} requests cannot tell whether {slo.percentile:g}% meet the limits: "
            f"it may be {low:.1%} to {high:.1%}"
        )
        yield note("slo-uncertain", message, "Measure more of them, with load.prompts.")
