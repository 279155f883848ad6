"""Drift: how much one boot of a server differs in speed from the next.

A single boot cannot show it, so a generous value is assumed. Each further round replaces part of
that assumption with what the boots show.
"""

from collections.abc import Sequence
from math import log, sqrt
from statistics import geometric_mean, variance

from specctl.analysis.trials import Trial
from specctl.experiment.estimate import Estimate

# Standard deviations for one boot. Boots on an idle H200 agreed within 0.6%. Intervals are to hold
# on a busy host with 5% too, although a run looks at them after each round, hence a little more.
# A server on a CPU shares its cores, caches and memory bus with everything else.
_ON_A_GPU, _ON_A_CPU = 0.06, 0.10
# For one short timed pass on an H200, beyond its sampling error.
_ALONE, _IN_A_BATCH = 0.005, 0.02
# Prefills and streaming wait for the host. Where its CPU became twice as fast, an 8B model on an
# H200 gained from nothing to 63%, depending on the load.
_SAME_CPU_SPEED, _FOLLOWS_THE_CPU = 1.25, 0.6


def assumed_drift(trial: Trial) -> float:
    return (_ON_A_CPU if trial.server.device == "cpu" else _ON_A_GPU) * trial.load.drift_factor


def drift_in_a_scan(trial: Trial) -> float:
    """Its values of N share a server, so they differ only as one timed pass does from the next."""
    if trial.server.device == "cpu":
        return _ON_A_CPU
    turns = trial.load.times_timed(trial.samples[0])
    return (_ALONE if trial.workload.at_once == 1 else _IN_A_BATCH) / sqrt(turns)


def cpu_speed_change(a: Trial, b: Trial) -> float | None:
    """The host CPU's speed during B over that during A, if they shared a host and it changed."""
    if not {m.boot.invocation for m in a.boots} & {m.boot.invocation for m in b.boots}:
        return None
    before, after = (
        [one.cpu_probe for boot in trial.samples for one in boot.timed if one.cpu_probe]
        for trial in (a, b)
    )
    change = geometric_mean(before) / geometric_mean(after) if before and after else 1
    return change if abs(log(change)) > log(_SAME_CPU_SPEED) else None


def host_error(a: Trial, b: Trial) -> Estimate:
    """A change in the host's speed is no drift that rounds would show, if it favours one side."""
    change = cpu_speed_change(a, b)
    beyond_noise = abs(log(change)) - log(_SAME_CPU_SPEED) if change else 0
    return Estimate(1, (_FOLLOWS_THE_CPU * beyond_noise) ** 2)


def host_slowdown(a: Trial, b: Trial) -> float:
    """The factor by which a slower CPU during B may have lengthened its times."""
    return float(min(cpu_speed_change(a, b) or 1, 1) ** -_FOLLOWS_THE_CPU)


def drift_error(values: Sequence[float], assumed: float) -> Estimate:
    """The error of the mean of `values`, which has one for each round.

    The assumed variance is pooled with the observed one, and has the weight of one round. Without
    it, two rounds that agree by chance would give a very narrow interval.
    """
    rounds = len(values)
    error = Estimate(1, assumed**2 / rounds**2)
    if rounds > 1:
        seen = variance(map(log, values))
        error *= Estimate(1, seen * (rounds - 1) / rounds**2, rounds - 1)
    return error
