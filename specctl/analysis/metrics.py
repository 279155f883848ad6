"""The figures in which two trials can be compared, and the sampling error of each ratio."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, log, sqrt
from statistics import geometric_mean

import numpy as np
from numpy.typing import NDArray

from specctl.analysis.drift import assumed_drift
from specctl.analysis.trials import Trial
from specctl.experiment.estimate import Estimate
from specctl.experiment.samples import Samples
from specctl.loads.attainment import times_of
from specctl.loads.sampling import drawn, prompt_error

_ACCEPTANCE_DRIFT = 0.01  # Acceptance follows from the text, and not from the clock.


@dataclass(frozen=True)
class Metric:
    value: Callable[[Trial], float | None]
    ratio: Callable[[Trial, Trial], Estimate | None]  # of the second trial's value to the first's
    drift: Callable[[Trial], float] = assumed_drift
    lower_is_better: bool = False
    is_timed: bool = True


def _speed(trial: Trial) -> float | None:
    speed = trial.load.speed(trial.samples)
    return speed.value if speed else None


def _speed_ratio(a: Trial, b: Trial) -> Estimate | None:
    ratio = b.load.speed_ratio(b.samples, a.samples)
    per_gpu = a.setting.gpus / b.setting.gpus if b.load.is_capacity else 1
    return ratio and ratio * Estimate(per_gpu)


def _speedup(trial: Trial) -> Estimate | None:
    baseline = trial.paired_baseline
    return _speed_ratio(baseline, trial) if baseline else None


def _speedup_ratio(a: Trial, b: Trial) -> Estimate | None:
    before, after = _speedup(a), _speedup(b)
    return after / before if before and after else None


def _tokens_per_step(trial: Trial) -> float | None:
    return _pooled(trial).tokens_per_step


def cache_hit_rate(trial: Trial) -> float | None:
    return _pooled(trial).counters.cache_hit_rate


def _pooled(trial: Trial) -> Samples:
    boots = trial.comparable
    return replace(boots[0], passes=[timed for samples in boots for timed in samples.passes])


def _acceptance_ratio(a: Trial, b: Trial) -> Estimate | None:
    before, after = _tokens_per_step(a), _tokens_per_step(b)
    if not (before and after):
        return None
    sides = [_pooled(trial).passes for trial in (a, b)]
    if not all(timed.chunks for passes in sides for timed in passes):
        return Estimate(after / before)
    totals = (drawn(passes, in_steps=True) for passes in sides)
    shorter, longer = sorted(totals, key=len)
    return Estimate(after / before) * (prompt_error(longer, shorter, 1) or Estimate(1))


def _counted(value: Callable[[Trial], float | None]) -> Metric:
    """A figure that the server reports, and that no clock affects."""

    def ratio(a: Trial, b: Trial) -> Estimate | None:
        before, after = value(a), value(b)
        return Estimate(after / before) if before and after else None

    return Metric(value, ratio, drift=lambda _: 0, is_timed=False)


def latency(name: str, quantile: float) -> Metric:
    """One quantile of `ttft_ms`, `tpot_ms` or `latency_ms`, over the prompts that both measured."""

    def estimate(trial: Trial, prompts: int) -> Estimate | None:
        boots = [_latencies(samples, name, prompts) for samples in trial.comparable]
        if not all(map(len, boots)):
            return None
        value = geometric_mean(float(np.quantile(boot, quantile)) for boot in boots)
        # Noise between requests shows in how several boots differ. Luck in the length of sampled
        # answers does not, since every round has the same seeds.
        if len(boots) == 1 or (name == "latency_ms" and trial.workload.temperature):
            return replace(_quantile(boots[0], quantile), value=value)
        return Estimate(value)

    def value(trial: Trial) -> float | None:
        found = estimate(trial, shared_prompts(trial))
        return found.value if found else None

    def ratio(a: Trial, b: Trial) -> Estimate | None:
        before, after = (estimate(trial, shared_prompts(a, b)) for trial in (a, b))
        return after / before if before and after else None

    return Metric(value, ratio, lower_is_better=True)


def shared_prompts(*trials: Trial) -> int:
    """How many prompts every boot of these trials has measured."""
    return min(len(samples.passes[0].tokens) for trial in trials for samples in trial.comparable)


def _latencies(samples: Samples, name: str, prompts: int) -> NDArray[np.float64]:
    times = times_of(samples.passes, prompts)[name]
    return times[times > 0]


def _quantile(values: NDArray[np.float64], quantile: float) -> Estimate:
    """Its error is read from the order statistics one standard error of rank to either side."""
    step = sqrt(quantile * (1 - quantile) / len(values))
    ranks = np.clip([quantile - step, quantile, quantile + step], 0, 1)
    low, middle, high = map(float, np.quantile(values, ranks))
    variance = (log(high / low) / 2) ** 2 if len(values) > 1 else inf
    return Estimate(middle, variance, max(1, len(values) - 1))


# Throughput in a closed loop, speed per user at an arrival rate, or else capacity per GPU.
SPEED = Metric(_speed, _speed_ratio)
# For trials beside different boots of the same baseline. Each speed-up rests on two boots.
SPEEDUP = Metric(
    lambda trial: speedup.value if (speedup := _speedup(trial)) else None,
    _speedup_ratio,
    drift=lambda trial: sqrt(2) * assumed_drift(trial),
)
# Tokens per step, which unlike the acceptance length also falls where fewer drafts are made.
ACCEPTANCE = Metric(
    _tokens_per_step, _acceptance_ratio, drift=lambda _: _ACCEPTANCE_DRIFT, is_timed=False
)
KV_CACHE = _counted(lambda trial: trial.server.kv_cache_tokens)
