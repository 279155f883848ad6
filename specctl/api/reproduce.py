"""Running a run again from its record alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from specctl.analysis.reproduction import Reproduction, judge_reproduction
from specctl.analysis.trials import pairs_by_unit
from specctl.analysis.tuning import scheduled
from specctl.api.measure import measure, prepare
from specctl.api.recipes import Trust
from specctl.api.runs import find_run
from specctl.common.errors import InputError
from specctl.plan.settings import SCHEDULE_KEY, Setting, setting_for
from specctl.recipe.source import read_source
from specctl.record import store
from specctl.record.folder import LOCK, RunFolder
from specctl.record.results import Run
from specctl.runner.call import Options
from specctl.runner.finishing import read_run
from specctl.runner.sweep import Sweep


def reproduce(
    reference: str, overrides: Sequence[str], options: Options, trust: Trust
) -> tuple[Reproduction, Run]:
    folder = find_run(reference)
    original = read_run(folder)
    if not any(result.status == "ok" for result in original.results):
        raise InputError(f"run {original.id} has no trial that succeeded", "Use `specctl apply`.")
    source = read_source(folder.path / LOCK, overrides)
    if folder.path.resolve().parent != store.runs_folder().resolve():
        source = replace(source, origin=f"run {original.id}")
    call = prepare(source, options, trust, locked=False, strict=False)
    call.kind, call.original = "reproduce", folder
    call.sweep = _as_measured(folder, call.sweep)
    again = measure(call)
    new = RunFolder(again.folder)
    return judge_reproduction(
        original, again, (folder.lock(), new.lock()), new.measurements()
    ), again


def _as_measured(original: RunFolder, sweep: Sweep) -> Sweep:
    """The settings that the original measured, which for `tune` are a few of the lock's.

    They are built from the lock, since that is what the user has consented to.
    """
    lock = sweep.lock
    candidates = {candidate.name: candidate for candidate in lock.all_candidates()}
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
    return replace(sweep, settings=list(settings.values()), rounds=rounds) if settings else sweep
