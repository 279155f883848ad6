"""The order of one workload's settings by speed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from specctl.analysis.compare import Comparison, compare
from specctl.analysis.metrics import SPEED, SPEEDUP
from specctl.analysis.results import Assessed

TIE = 0.01  # Settings closer than this are tied, however narrow their intervals.
WORTH_LESS_MEMORY = 0.02  # the speed that may be given up for no draft or a smaller N


def speed_of(trial: Assessed) -> float | None:
    """The figure that a speed-up is the ratio of. Capacity counts per GPU."""
    value: float | None = getattr(trial.result, trial.load.figure)
    return value / trial.setting.gpus if value and trial.load.is_capacity else value


def scores(trials: Sequence[Assessed]) -> dict[Assessed, float]:
    """The speed of each of one workload's trials that has one, all on one scale.

    A candidate's is its speed-up times the mean of its baseline's trials, so that settings from
    different invocations compare.
    """
    baselines: dict[str, list[float]] = defaultdict(list)
    for trial in trials:
        if trial.setting.is_baseline and (speed := speed_of(trial)):
            baselines[trial.setting.key].append(speed)

    def score(trial: Assessed) -> float | None:
        speeds, speedup = baselines[trial.setting.without_speculation().key], trial.result.speedup
        if speeds and (speedup or trial.setting.is_baseline):
            return (speedup or 1) * fmean(speeds)
        return speed_of(trial) if trial.paired_baseline and not speeds else None

    return {trial: found for trial in trials if (found := score(trial))}


def ranking(trials: Sequence[Assessed]) -> list[tuple[float, Assessed]]:
    """One workload's usable trials with their scores, the fastest first."""
    usable = [(s, t) for t, s in scores(trials).items() if t.result.is_trusted and t.result.copes]
    return sorted(usable, key=lambda pair: -pair[0])


def compare_settings(a: Assessed, b: Assessed) -> Comparison | None:
    """Two settings of one run. Beside different boots of one baseline, their speed-ups compare."""
    ours, theirs = a.paired_baseline, b.paired_baseline
    if ours and theirs and ours.setting.key == theirs.setting.key:
        is_apart = ours.boots[0].boot.id != theirs.boots[0].boot.id
        return compare(a, b, SPEEDUP if is_apart else SPEED, TIE)
    return compare(a, b, SPEED, TIE)


def gives_up_speed(trial: Assessed, rival: Assessed) -> bool:
    """Whether the rival is shown to be faster, by more than may be given up."""
    found = compare_settings(trial, rival)
    return found is not None and replace(found, margin=WORTH_LESS_MEMORY).verdict == "better"
