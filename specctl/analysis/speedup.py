"""A candidate's speed-up over its baseline, with its interval and verdict."""

from collections.abc import Sequence
from math import exp, log
from statistics import fmean
from typing import Literal

from specctl.analysis import uncertainty
from specctl.analysis.rates import capacities, probing_error
from specctl.analysis.stats import paired_spread
from specctl.analysis.stopping import is_clear_loss
from specctl.analysis.uncertainty import Error
from specctl.common.findings import note
from specctl.experiment.samples import Pass
from specctl.experiment.workload import Workload
from specctl.record.folder import Measurement
from specctl.record.results import Result

Rounds = Sequence[Sequence[Pass]]

_QUEUES_VARY = 2


def add_speedup(
    result: Result, measured: Sequence[Measurement], baselines: Sequence[Measurement]
) -> None:
    """The ratio of throughput; at a rate, of speed per user; under `rate: max`, of capacity."""
    if result.workload.rate == "max":
        _add_capacity_ratio(result, measured, baselines)
        return
    ours, theirs = ([_as_waited(one.passes) for one in side] for side in (measured, baselines))
    if any(one.is_overloaded for boot in (*ours, *theirs) for one in boot):
        return
    result.speedup, result.speedup_verdict = speedup_of(ours, theirs), "inconclusive"
    if result.record_version == 1:  # Its interval stays as it was, and says what it covers.
        speeds = [[one.tokens_per_s for one in boot] for boot in theirs]
        if spread := paired_spread(result.samples, speeds):
            result.speedup_ci, result.speedup_ci_covers = (
                spread.around(result.speedup),
                spread.covers,
            )
    elif sampling := sampling_error(ours, theirs, result.workload):
        drift = uncertainty.assumed_drift(measured[0].boot.readback, result.workload)
        result.speedup_ci = (sampling + drift_error(ours, theirs, drift)).around(result.speedup)
        result.speedup_ci_covers, result.assumed_drift = "boots", drift
        _note_imprecision(result, sampling)
    if result.speedup_ci:
        result.speedup_verdict = _verdict(*result.speedup_ci)
    else:
        message = "one pass gives no interval, so the speed-up is inconclusive"
        result.findings.append(note("too-few-samples", message, "Set load.repeats to 3 or more."))


def _add_capacity_ratio(
    result: Result, measured: Sequence[Measurement], baselines: Sequence[Measurement]
) -> None:
    ours, theirs = capacities(measured), capacities(baselines)
    if not (ours and theirs):
        return
    per_gpu = baselines[0].boot.setting.gpus / result.setting.gpus  # Variants may differ in that.
    ratios = [
        log(per_gpu * mine.rate / other.rate) for mine, other in zip(ours, theirs, strict=True)
    ]
    drift = uncertainty.assumed_drift(measured[0].boot.readback, result.workload)
    error = probing_error(ours) + probing_error(theirs) + uncertainty.drift_error(ratios, drift)
    result.speedup, result.speedup_verdict = exp(fmean(ratios)), "inconclusive"
    if all(one.is_bounded for one in (*ours, *theirs)):
        result.speedup_ci = error.around(result.speedup)
        result.speedup_ci_covers, result.assumed_drift = "boots", drift
        result.speedup_verdict = _verdict(*result.speedup_ci)


def _verdict(low: float, high: float) -> Literal["faster", "slower", "inconclusive"]:
    return "faster" if low > 1 else "slower" if high < 1 else "inconclusive"


def _as_waited(passes: Sequence[Pass]) -> list[Pass]:
    """At a rate the load decides the throughput, so time counts as the users spent it."""
    return [
        one.model_copy(update={"seconds": sum(filter(None, one.latency))}) if one.arrivals else one
        for one in passes
    ]


def speedup_of(ours: Rounds, theirs: Rounds) -> float:
    """A candidate that ran out of time is held against the same first prompts of its baseline."""
    mine = [one for boot in ours for one in boot]
    prompts = max(len(one.tokens) for one in mine)
    return _throughput(mine, prompts) / _throughput(
        [one for boot in theirs for one in boot], prompts
    )


def sampling_error(ours: Rounds, theirs: Rounds, workload: Workload) -> Error | None:
    if len(ours) == 1:
        if workload.drain and min(len(ours[0]), len(theirs[0])) < 2:
            return None  # A batch's time is one sample.
        return uncertainty.sampling_error(ours[0], theirs[0], workload.at_once)
    # Noise between passes shows in how the rounds differ.
    mine, others = (
        uncertainty.drawn([p for boot in side for p in boot]) for side in (ours, theirs)
    )
    return uncertainty.prompt_error(mine, others, workload.at_once) or Error(0, 1)


def drift_error(ours: Rounds, theirs: Rounds, drift: float) -> Error:
    ratios = [speedup_of([mine], [others]) for mine, others in zip(ours, theirs, strict=True)]
    return uncertainty.drift_error([log(ratio) for ratio in ratios], drift)


def _throughput(passes: Sequence[Pass], prompts: int) -> float:
    def seconds(one: Pass) -> float:
        if len(one.tokens) <= prompts:
            return one.seconds
        return (
            one.seconds * sum(filter(None, one.latency[:prompts])) / sum(filter(None, one.latency))
        )

    return sum(sum(one.tokens[:prompts]) for one in passes) / sum(map(seconds, passes))


def _note_imprecision(result: Result, sampling: Error) -> None:
    precision, prompts = result.workload.precision, result.measured_prompts or 0
    if not precision or sampling.reach <= precision * (_QUEUES_VARY if result.rate else 1):
        return
    message = f"{prompts} prompts leave it uncertain by {sampling.reach:.0%}, not {precision:.0%}"
    ran_out = prompts == result.workload.prompts and not result.rate
    may_stop = not (ran_out or result.rate or result.workload.every_prompt)
    if may_stop and is_clear_loss(result.speedup or 1, sampling.reach):
        message = f"it was stopped once it had clearly lost: {message}"
        result.findings.append(note("clear-loss", message, "To measure it on, set load.prompts."))
    else:
        more = "Raise load.max_seconds" + (", or lower load.precision." if result.rate else ".")
        fix = "Give it more prompts." if ran_out else more
        result.findings.append(note("imprecise", message, fix))
