"""A run together with the samples that its figures follow from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

from specctl.analysis.results import Assessed, assess
from specctl.lock.model import Lock
from specctl.planning.settings import settings_of
from specctl.record.folder import Measurement
from specctl.record.results import Result
from specctl.record.run import Run


@dataclass(frozen=True)
class Recorded:
    run: Run
    lock: Lock
    measurements: Sequence[Measurement]

    @cached_property
    def trials(self) -> list[Assessed]:
        return trials_under(self.lock, self.measurements)


def trials_under(lock: Lock, measurements: Sequence[Measurement]) -> list[Assessed]:
    """Those of ordinary boots, with the lock's waivers, limits and prices."""
    failed = given_up(lock, measurements)
    booted = (m for m in measurements if not (m.boot.scan or m.boot.setting.key in failed))
    return in_order(lock, assess(booted, lock.waive, lock.slo, lock.cost))


def given_up(lock: Lock, measurements: Sequence[Measurement]) -> dict[str, Result]:
    """By key, the settings that the run derived and that failed, each with a failed result.

    The recipe did not ask for them, so they count neither for the verdict nor as its failures.
    """
    if not (varying := [m.boot.setting for m in measurements if m.boot.setting.varies_n]):
        return {}
    stated = {setting.key for setting in settings_of(lock)}
    derived = {one.key for one in varying if one.key not in stated and one.lineage & stated}
    trials = assess((m for m in measurements if not m.boot.scan), lock.waive) if derived else []
    failed = (trial.result for trial in reversed(trials) if trial.result.status == "failed")
    return {result.setting.key: result for result in failed if result.setting.key in derived}


def in_order(lock: Lock, trials: Iterable[Assessed]) -> list[Assessed]:
    """Datasets and temperatures as the recipe lists them, each from the lightest load up."""
    temperatures = {value: place for place, value in enumerate(lock.load.temperature)}
    datasets = {dataset.name: place for place, dataset in enumerate(lock.dataset)}
    names = {candidate.name: place for place, candidate in enumerate(lock.candidates)}
    variants = {variant.name: place for place, variant in enumerate(lock.vary or ())}
    return sorted(
        trials,
        key=lambda trial: (
            datasets.get(trial.workload.dataset, len(datasets)),
            temperatures.get(trial.workload.temperature, len(temperatures)),
            trial.workload.temperature,
            trial.workload.template_label,
            trial.workload.concurrency or inf,
            inf if trial.load.is_capacity else trial.workload.rate or 0,
            trial.workload.key,
            variants.get(trial.setting.variant or "", 0),
            not trial.setting.is_baseline,
            names.get(trial.setting.candidate, len(names)),
            trial.setting.n or 0,
        ),
    )
