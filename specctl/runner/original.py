"""What a reproduction takes from the record of its original."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from specctl.analysis.trials import pairs_by_unit
from specctl.analysis.tuning import scheduled
from specctl.common.errors import InputError
from specctl.experiment.setting import Setting
from specctl.lock.model import Lock
from specctl.methods.schedules import SCHEDULE_KEY
from specctl.plan.matrix import TrialMatrix
from specctl.plan.settings import setting_for
from specctl.recipe.source import Source, read_source
from specctl.record import store
from specctl.record.folder import LOCK, RunFolder
from specctl.record.results import Run


def stored_lock(original: Run, overrides: Sequence[str]) -> Source:
    """The run's lock. That of a run from elsewhere needs consent."""
    if not any(result.status == "ok" for result in original.results):
        raise InputError(f"run {original.id} has no trial that succeeded", "Use `specctl apply`.")
    source = read_source(original.folder / LOCK, overrides)
    is_own = original.folder.resolve().parent == store.runs_folder().resolve()
    return source if is_own else replace(source, origin=f"run {original.id}")


def as_measured(original: RunFolder, lock: Lock) -> TrialMatrix:
    """The settings that the original measured, which for `tune` are a few of the lock's.

    They are built from the lock, since that is what the user has consented to.
    """
    matrix = TrialMatrix.of(lock)
    if lock.vary:  # `tune` takes none.
        return matrix
    candidates = {candidate.name: candidate for candidate in lock.candidates}
    settings: dict[str, Setting] = {}
    rounds: Counter[str] = Counter()
    for (_, _, number), pair in pairs_by_unit(original.measurements()).items():
        old = pair.measured.boot.setting
        if candidate := candidates.get(old.candidate):
            setting = setting_for(lock, candidate, old.n)
        elif candidate := candidates.get(old.candidate.removesuffix("-schedule")):
            setting = scheduled(setting_for(lock, candidate, old.n), old.speculative[SCHEDULE_KEY])
        else:
            continue  # A baseline, which comes with its candidates.
        settings[setting.key] = setting
        rounds[setting.key] = max(rounds[setting.key], number)
    return replace(matrix, settings=list(settings.values()), rounds=rounds) if settings else matrix
