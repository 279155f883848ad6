"""Finding what has been measured already, and taking it over."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from specctl.analysis.results import is_disturbed, settled_units, sound_pairs
from specctl.analysis.scan import spared
from specctl.analysis.trials import Pair
from specctl.common.errors import InputError
from specctl.common.files import files_under, link_or_copy
from specctl.common.progress import log
from specctl.datasets.stored import history_name
from specctl.experiment.setting import Setting
from specctl.planning.boots import Boot, Unit
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import scannable, values_of
from specctl.record import store
from specctl.record.folder import LOG, OUTCOME, Measurement, RunFolder
from specctl.record.model import RunInfo
from specctl.record.results import DISTURBANCES, Result
from specctl.record.run import Run
from specctl.runner.given import changed_files
from specctl.runner.runs.results import read_run, upload_and_read
from specctl.tracking.connection import store_name


def latest_with_key(key: str) -> RunFolder | None:
    """The latest run of this very lock, options and machine."""
    return next((store.run_folder(e.id) for e in store.entries() if e.key == key), None)


def unchanged(wanted: RunInfo, fresh: bool) -> Run | None:
    """The finished run that `wanted` would only repeat."""
    earlier = None if fresh or wanted.reproduces else latest_with_key(wanted.key)
    if earlier and not wanted.may_reuse:
        log.info("Finished runs are not reused, since specctl cannot tell if the engine changed.")
        return None
    with suppress(InputError):
        if earlier and (info := earlier.info()).status == "finished":
            results = read_run(earlier).results
            if not _has_its_samples(earlier, results):
                return None
            doubts = [found for result in results for found in result.doubts]
            if any(f.code in ("budget-spent", *DISTURBANCES) for f in (*info.findings, *doubts)):
                return None
            log.info("Nothing has changed, so run %s is reused; --fresh measures again.", info.id)
            if store_name() not in info.uploads:
                store.mark_pending(info.id, store_name())
            return upload_and_read(earlier, boots=0, reused=[info.id])
    return None


def _has_its_samples(run: RunFolder, results: Iterable[Result]) -> bool:
    """results.json outlives the samples that it was derived from."""
    measurements = run.measurements(with_scans=True)
    sound = (one for one in measurements if one.outcome.ok and _has_its_files(one))
    whole = {(one.boot.id, one.outcome.workload.key) for one in sound}
    return all((boot, one.workload.key) in whole for one in results for boot in one.boot_ids)


def _has_its_files(measurement: Measurement) -> bool:
    """The scope has them as they were when the run began, which a boot may follow by hours."""
    return not changed_files(measurement.boot.machine)


def boots_left(matrix: TrialMatrix, run: RunFolder) -> list[Boot]:
    """The ordinary boots. Until a scan has ended, any of its N may need one."""
    needed = matrix.without(spared(matrix, measurements := run.measurements(with_scans=True)))
    booted = (measured for measured in measurements if not measured.boot.scan)
    return needed.boots(settled_units(booted, matrix.lock.waive))


def reusable(info: RunInfo, matrix: TrialMatrix, fresh: bool) -> dict[Unit, Pair]:
    """The latest sound measurement of each wanted unit, each with its own baseline."""
    return _latest(info, matrix.units, matrix.lock.waive, fresh, [])


def reusable_scans(info: RunInfo, matrix: TrialMatrix, fresh: bool) -> list[Pair]:
    """Likewise, from scans of the same values of N."""
    found: list[Pair] = []
    for family in scannable(matrix.lock, matrix.settings):
        wanted = {(setting.key, load.key, 1) for setting in family for load in matrix.workloads}
        found += _latest(info, wanted, matrix.lock.waive, fresh, values_of(family)).values()
    return found


def _latest(
    info: RunInfo, wanted: Collection[Unit], waive: Collection[str], fresh: bool, scan: list[int]
) -> dict[Unit, Pair]:
    found: dict[Unit, Pair] = {}
    for entry in () if fresh or info.reproduces or not info.may_reuse else store.entries():
        if len(found) == len(wanted):
            break
        # A local folder may have moved; its content hash is in the unit.
        if entry.scope == info.scope and (entry.model == info.model or info.model.startswith("/")):
            with suppress(InputError):  # A damaged run is no reason not to measure.
                stored = store.run_folder(entry.id).measurements(with_scans=bool(scan))
                alike = (m for m in stored if m.boot.scan == scan or m.boot.setting.is_baseline)
                calm = {
                    unit: pair
                    for unit, pair in sound_pairs(alike, waive).items()
                    if unit in wanted
                    and not is_disturbed(pair, waive)
                    and all(map(_has_its_files, both_sides([pair])))
                }
                found = calm | found
    return found


def source_of(measurement: Measurement) -> str:
    return measurement.boot.reused_from or measurement.folder.parents[2].name


def adopt(run: RunFolder, pairs: Collection[Pair], settings: Mapping[str, Setting]) -> None:
    """Copy measurements in, so that every run folder stands alone. They take this run's names."""
    for measurement in both_sides(pairs):
        setting = settings[measurement.boot.setting.key]
        update = {"setting": setting, "reused_from": source_of(measurement)}
        boot = measurement.boot.model_copy(update=update)
        run.save_boot(boot)
        source, target = measurement.folder.parent, run.boot_folder(boot)
        files = sorted(files_under(measurement.folder), key=lambda file: file.name == OUTCOME)
        for file in filter(Path.exists, (source / LOG, *files)):
            link_or_copy(file, target / file.relative_to(source))
        # The later turns of its conversations were built on these answers.
        origin, prompts = source.parents[1], str(measurement.outcome.workload.prompts_sha256)
        for file in origin.glob(history_name(prompts, "*")):
            link_or_copy(file, run.path / file.relative_to(origin))
    if sources := sorted({source_of(pair.measured) for pair in pairs}):
        log.info("Reusing %d measurements of run %s.", len(pairs), ", ".join(sources))


def both_sides(pairs: Collection[Pair]) -> Iterator[Measurement]:
    for pair in pairs:
        yield from filter(None, (pair.baseline, pair.measured))
