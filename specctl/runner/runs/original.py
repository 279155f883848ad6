"""What a reproduction takes from the record of its original."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from specctl.analysis.recorded import given_up
from specctl.analysis.trials import pairs_by_unit
from specctl.common.errors import InputError
from specctl.experiment.setting import Setting
from specctl.lock.model import Lock
from specctl.planning.matrix import TrialMatrix
from specctl.recipe.source import Source, read_source
from specctl.record import store
from specctl.record.folder import LOCK, RunFolder
from specctl.record.run import Run


def stored_lock(original: Run, overrides: Sequence[str]) -> Source:
    """The run's lock. That of a run from elsewhere needs consent."""
    if not any(result.status == "ok" for result in original.results):
        raise InputError(
            f"Run {original.id} has no trial that succeeded.",
            "Run `specctl apply RECIPE` instead.",
        )
    source = read_source(original.folder / LOCK, overrides)
    is_own = original.folder.resolve().parent == store.runs_folder().resolve()
    return source if is_own else replace(source, origin=f"run {original.id}")


def as_measured(original: RunFolder, lock: Lock) -> TrialMatrix:
    """The settings that the original measured, which for `tune` are a few of the lock's.

    They are built from the lock, since that is what the user has consented to.
    """
    matrix = TrialMatrix.of(lock)
    measurements = original.measurements()
    failed = given_up(original.lock(), measurements)
    pairs = pairs_by_unit(m for m in measurements if m.boot.setting.key not in failed)
    # A variant that --set has added gets whatever any other had.
    added = {one.variant for one in matrix.settings}
    added -= {pair.measured.boot.setting.variant for pair in pairs.values()}
    settings: dict[str, Setting] = {}
    rounds: Counter[str] = Counter()
    stated = matrix.by_key.values()
    for (_, _, number), pair in pairs.items():
        old = pair.measured.boot.setting
        for variant in (old.variant, *sorted(added, key=str)):
            like = [s.model_copy(update={"n": old.n}) for s in stated if s.variant == variant]
            like += [derived for setting in like for derived in setting.derived_like(old)]
            wanted = (old.candidate, old.is_baseline)
            if setting := next((s for s in like if (s.candidate, s.is_baseline) == wanted), None):
                settings[setting.key] = setting
                rounds[setting.key] = max(rounds[setting.key], number)
    # A baseline comes with its candidates, unless it is one itself or has gone on alone.
    for setting in [one for one in settings.values() if not one.is_baseline]:
        plain = setting.without_speculation().key
        if rounds[plain] <= rounds[setting.key] and plain not in matrix.rounds:
            settings.pop(plain, None)
    return replace(matrix, settings=list(settings.values()), rounds=rounds) if settings else matrix
