"""What a trial at an arrival rate adds to its result: capacity, speed per user, and findings."""

from collections.abc import Iterator, Sequence
from math import inf, log, sqrt
from statistics import geometric_mean

import numpy as np

from specctl.analysis import uncertainty
from specctl.analysis.capacity import Capacity, capacity_of, nearest_met, probes_of
from specctl.analysis.uncertainty import Error
from specctl.common.findings import Finding, note, warning
from specctl.experiment.samples import Pass, Samples
from specctl.experiment.slo import USUAL_PERCENTILE, Slo, milliseconds
from specctl.methods.flags import parallel_size, whole_number
from specctl.record.folder import Measurement
from specctl.record.results import RatePoint, Result

Rounds = Sequence[Measurement]

_LATE_SECONDS, _LATE_SHARE = 0.05, 0.1  # the second of the median time to the first token
_IMPRECISE = 0.15
_NEARLY_FULL = 0.7


def standing_passes(measured: Measurement) -> Sequence[Pass]:
    """Those that a trial's figures describe: of a search, the probe nearest to its answer."""
    workload = measured.outcome.workload
    if workload.rate != "max" or not workload.slo:
        return measured.passes
    probes = probes_of(measured.passes, workload.slo)
    found = capacity_of(probes)
    return [nearest_met(probes, found.rate if found else None).timed]


def capacities(measured: Rounds) -> list[Capacity]:
    """One for each round, or none if any round found no rate within the limits."""
    slo = measured[0].outcome.workload.slo
    found = [capacity_of(probes_of(one.passes, slo)) for one in measured if slo]
    return [one for one in found if one] if all(found) else []


def probing_error(found: Sequence[Capacity]) -> Error:
    """Of the rounds' mean, were there no drift between boots."""
    parts = [Error(one.error.variance / len(found) ** 2, one.error.freedom) for one in found]
    return sum(parts[1:], parts[0])


def add_rate_figures(result: Result, measured: Rounds, standing: Sequence[Pass]) -> None:
    # One boot's share of the drift that is assumed between two.
    drift = uncertainty.assumed_drift(measured[0].boot.readback, result.workload) / sqrt(2)
    result.overloaded = any(one.is_overloaded for one in standing)
    probes = [[timed] for one in measured for timed in one.passes if timed.arrivals]
    loads = probes if result.workload.rate == "max" else [[*standing]]
    result.curve = [_point(passes, result.workload.slo) for passes in loads]
    if result.workload.rate == "max":
        result.rate = geometric_mean(one.arrivals.rate for one in standing if one.arrivals)
        result.probes = max(sum(bool(p.arrivals) for p in one.passes) for one in measured)
        _add_capacity(result, measured, drift)
    elif result.overloaded:
        result.tokens_per_user_s = None  # It falls for as long as the overload lasts.
    elif result.tokens_per_user_s and (
        error := uncertainty.prompt_error(
            uncertainty.drawn(standing), None, result.workload.at_once
        )
    ):
        error += Error(drift**2 * 2 / len(measured), 20)
        result.tokens_per_user_s_ci = error.around(result.tokens_per_user_s)
    result.findings += _findings(result, standing)


def _point(passes: Sequence[Pass], slo: Slo | None) -> RatePoint:
    samples, asked = Samples(passes, False, None), passes[0].arrivals
    times = [milliseconds(*request) for request in samples.requests]
    share = slo.share if slo else USUAL_PERCENTILE / 100
    is_overloaded = any(one.is_overloaded for one in passes)
    return RatePoint(
        rate=asked.rate if asked and is_overloaded else samples.requests_per_s,
        overloaded=is_overloaded,
        tokens_per_s=samples.tokens_per_s,
        tokens_per_user_s=samples.tokens_per_user_s,
        latencies={
            name: float(np.quantile([one[name] for one in times], share, method="inverted_cdf"))
            for name in (times[0] if times else ())
        },
    )


def _add_capacity(result: Result, measured: Rounds, drift: float) -> None:
    if not (found := capacities(measured)):
        return
    result.max_rate = geometric_mean(one.rate for one in found)
    probing = probing_error(found)
    between = uncertainty.drift_error([log(one.rate) for one in found], drift)
    result.max_rate_ci = (probing + between).around(result.max_rate)
    if not all(one.is_bounded for one in found):
        message = "every probe met the limits, so it may serve more than this"
        result.findings.append(warning("imprecise", message, "Tighten `slo`, or use real prompts."))
    elif probing.reach > _IMPRECISE:
        message = f"its probes leave the highest rate uncertain by {probing.reach:.0%}"
        result.findings.append(warning("imprecise", message, "Raise load.max_seconds."))


def _findings(result: Result, standing: Sequence[Pass]) -> Iterator[Finding]:
    arrivals = [one.arrivals for one in standing if one.arrivals]
    if result.overloaded:
        served = min(one.served_per_s for one in arrivals)
        message = f"requests piled up: it served {served:.3g} of {result.rate:.3g} a second"
        fix = "Its figures describe the overload. `rate: max` finds what it can sustain."
        yield note("overloaded", message, fix)
    elif any(one.is_unsettled for one in arrivals):
        message = "more and more requests were open until the pass ended, so it may not keep up"
        yield warning("overloaded", message, "Raise load.max_seconds, or load.prompts if given.")
    slots = whole_number(result.setting.serve, "max_num_seqs")
    at_once = (result.tokens_per_s or 0) / (result.tokens_per_user_s or inf)
    if (
        slots
        and result.max_rate
        and at_once > _NEARLY_FULL * slots * parallel_size(result.setting.serve, "data")
    ):
        message = f"{at_once:.0f} requests were open on average, and max_num_seqs is {slots}"
        yield note("concurrency-capped", message, "With a higher one, it may serve more.")
    late = max(one.late_seconds for one in arrivals)
    if late > max(_LATE_SECONDS, _LATE_SHARE * result.ttft_ms.p50 / 1000 if result.ttft_ms else 0):
        message = f"the load client sent some requests {1000 * late:.0f} ms late"
        fix = "That counts as the server's latency. Free a core for it, or lower the rate."
        yield warning("client-saturated", message, fix)
    if errors := [text for one in standing for text in one.errors]:
        sent = sum(len(one.tokens) for one in standing)
        message = f"{len(errors)} of {sent} requests failed, and count as misses: {errors[0]}"
        yield warning("requests-failed", message, "See the server's log.")
