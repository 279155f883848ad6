"""Finding what has been measured already, and taking it over."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from specctl.analysis.figures import sound_pairs
from specctl.analysis.trials import Pair
from specctl.common.errors import InputError
from specctl.common.files import files_under, link_or_copy
from specctl.plan.boots import Unit
from specctl.plan.settings import Setting
from specctl.record import store
from specctl.record.folder import LOG, OUTCOME, Measurement, RunFolder


def same_call(key: str) -> RunFolder | None:
    """The latest run of this very lock, options and machine."""
    return next((store.run_folder(e.id) for e in store.entries() if e.key == key), None)


def reusable(
    scope: str, model: str, wanted: Collection[Unit], waive: list[str]
) -> dict[Unit, Pair]:
    """The latest sound measurement of each wanted unit, each with its own baseline."""
    found: dict[Unit, Pair] = {}
    for entry in store.entries():
        if len(found) == len(wanted):
            break
        # A local folder may have moved; its content hash is in the unit.
        if entry.scope == scope and (entry.model == model or model.startswith("/")):
            with suppress(InputError):  # A damaged run is no reason not to measure.
                pairs = sound_pairs(store.run_folder(entry.id).measurements(), waive)
                found = {unit: pair for unit, pair in pairs.items() if unit in wanted} | found
    return found


def source_of(measurement: Measurement) -> str:
    return measurement.boot.reused_from or measurement.folder.parents[2].name


def adopt(run: RunFolder, pairs: Collection[Pair], settings: Mapping[str, Setting]) -> None:
    """Copy measurements in, so that every run folder stands alone. They take this run's names."""
    for measurement in _both_sides(pairs):
        setting = settings[measurement.boot.setting.key]
        update = {"setting": setting, "reused_from": source_of(measurement)}
        boot = measurement.boot.model_copy(update=update)
        run.save_boot(boot)
        source, target = measurement.folder.parent, run.boot_folder(boot)
        files = sorted(files_under(measurement.folder), key=lambda file: file.name == OUTCOME)
        for file in filter(Path.exists, (source / LOG, *files)):
            link_or_copy(file, target / file.relative_to(source))


def _both_sides(pairs: Collection[Pair]) -> Iterator[Measurement]:
    for pair in pairs:
        yield from filter(None, (pair.baseline, pair.measured))
