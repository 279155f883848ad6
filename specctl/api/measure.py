"""Measuring: `apply`, `tune` and `reproduce`."""

from collections.abc import Sequence
from dataclasses import replace

from specctl.analysis.across_runs.reproduction import Reproduction, judge_reproduction
from specctl.api.overrides import Overrides, assignments
from specctl.common.errors import InputError
from specctl.lock.build import Purpose
from specctl.planning.matrix import TrialMatrix
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.run import Run
from specctl.registry.consent import Trust, require_consent
from specctl.registry.sources import RecipeLike, open_source
from specctl.runner.follow_ups import Budget
from specctl.runner.options import RunOptions
from specctl.runner.places.local import HERE
from specctl.runner.places.place import Place, Work
from specctl.runner.preflight import Checked, ready_to_run
from specctl.runner.runs.lookup import RunLike, find_run
from specctl.runner.runs.original import as_measured, stored_lock
from specctl.runner.runs.results import read_run, recorded
from specctl.runner.servers.compare import RunningServers


def apply(
    recipe: RecipeLike,
    *,
    set: Overrides = (),
    fresh: bool = False,
    locked: bool = False,
    strict: bool = False,
    offline: bool = False,
    trust: bool = False,
) -> Run:
    """Validate a recipe, measure every N beside its baseline, and record the run.

    A failed trial is in the result, whose `ok` is then false. Raises SpecctlError if the run
    cannot start.
    """
    checked = prepare(
        open_source(recipe, assignments(set)), Purpose(offline), trust, locked, strict
    )
    return measure(checked, RunOptions(fresh=fresh, offline=offline))


def prepare(
    source: Source, purpose: Purpose, trust: Trust, locked: bool = False, strict: bool = False
) -> Checked:
    if source.recipe.train:
        raise InputError(
            "This recipe has a `train` section, so its draft does not exist yet.",
            "Run `specctl train RECIPE` instead.",
        )
    if source.recipe.servers and purpose.searching:
        fix = "Start a server for each N, list them all under `servers`, and use `specctl apply`."
        raise InputError("`tune` cannot change the N of a server that is running.", fix)
    require_consent(source, trust)
    return ready_to_run(source, purpose, locked, strict)


def measure(checked: Checked, options: RunOptions, place: Place = HERE) -> Run:
    work = Work(TrialMatrix.of(checked.resolved.lock))
    return place_for(checked, place).measure(checked, options, work)


def place_for(checked: Checked, place: Place) -> Place:
    if not checked.resolved.lock.servers:
        return place
    if place is not HERE:
        fix = "Leave --on out, and run specctl on a machine that can reach the servers."
        raise InputError("--on says where to start servers, and these are already running.", fix)
    return RunningServers()


def tune(checked: Checked, options: RunOptions, budget: Budget, place: Place = HERE) -> Run:
    matrix = TrialMatrix.of(checked.resolved.lock)
    if all(setting.is_baseline for setting in matrix.settings):
        raise InputError(
            "`method: none` has no N to tune.", "Name a method, or use `specctl apply`."
        )
    return place.measure(checked, options, Work(matrix, budget))


def reproduce(
    reference: RunLike,
    overrides: Sequence[str],
    options: RunOptions,
    trust: Trust,
    place: Place = HERE,
) -> tuple[Reproduction, Run]:
    folder = find_run(reference)
    original = read_run(folder)
    checked = prepare(stored_lock(original, overrides), Purpose(options.offline), trust)
    matrix = as_measured(folder, checked.resolved.lock)
    work = Work(matrix, None, original.id, folder.path)
    again = place_for(checked, place).measure(checked, options, work)
    repeated = replace(recorded(RunFolder(again.folder)), run=again)
    return judge_reproduction(recorded(folder), repeated), again
