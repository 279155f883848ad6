"""Finding runs and their logs: here, in a registry or in MLflow."""

import os
from dataclasses import dataclass
from itertools import islice

from specctl.common.errors import InputError, ObstacleError, suggest
from specctl.common.progress import log
from specctl.common.text import sentence
from specctl.methods.catalog import method_named
from specctl.record import store
from specctl.record.folder import LOG, RunFolder
from specctl.record.model import BootRecord
from specctl.record.run import Listing, Run, listing_of
from specctl.registry.evidence import published_run, run_with_id
from specctl.registry.find import is_reference
from specctl.runner.runs.results import read_run
from specctl.tracking import download
from specctl.tracking.connection import database_file, is_shared

RunLike = str | os.PathLike[str] | Run


@dataclass(frozen=True)
class Filter:
    model: str = ""  # any part of its name
    method: str = ""
    recipe: str = ""

    def admits(self, run: Listing | store.Entry) -> bool:
        return (
            self.model.lower() in run.model.lower()
            and (not self.method or method_named(self.method) in run.methods)
            and self.recipe in ("", run.name)
        )


def find_run(run: RunLike) -> RunFolder:
    if isinstance(run, Run):
        return RunFolder(run.folder)
    reference = os.fspath(run)
    found = store.find_local(reference)
    if not found and is_reference(reference):
        return published_run(reference)
    database = database_file()
    # A trial's id is known only to MLflow, even where the store is our own.
    if not found and (is_shared() or (len(reference) == 32 and database and database.exists())):
        found = download.fetch(reference)
    if not (found := found or run_with_id(reference)):
        fix = "`specctl runs` lists them. For a colleague's run, set MLFLOW_TRACKING_URI."
        raise InputError(f"There is no run `{reference}`.", fix)
    return found


def list_runs(wanted: Filter, limit: int, page: int) -> tuple[list[Listing], bool]:
    """One page, newest first, and whether another follows. Only that page's runs are opened."""
    end = limit * page
    local = [entry for entry in store.entries() if wanted.admits(entry)]
    known: dict[str, Listing | store.Entry] = {}
    if is_shared():
        try:
            known = {run.id: run for run in download.list_remote(wanted.admits, end + 1)}
        except ObstacleError as failure:
            if not local:
                raise
            log.warning("%s Only this machine's runs are listed.", sentence(failure.message))
    known |= {entry.id: entry for entry in islice(local, end + 1)}
    ordered = sorted(known.values(), key=lambda run: (run.created, run.id), reverse=True)
    return [_listing(run) for run in ordered[end - limit : end]], len(ordered) > end


def server_logs(folder: RunFolder, which: str | None) -> list[tuple[BootRecord, str]]:
    """`which` is a boot's or trial's id, a candidate, or a label such as `ngram N=4`."""
    boots = [boot for boot in folder.boots() if (folder.boot_folder(boot) / LOG).is_file()]
    if which:
        of_trial = [id_ for r in read_run(folder).results if r.trial == which for id_ in r.boot_ids]
        chosen = [
            boot
            for boot in boots
            if boot.id in of_trial
            or boot.id.startswith(which)
            or which in (boot.setting.candidate, boot.setting.label)
        ]
        if not chosen:
            fix = suggest(which, {boot.setting.label for boot in boots})
            raise InputError(f"The run has no boot `{which}`.", fix)
        boots = chosen
    return [(boot, (folder.boot_folder(boot) / LOG).read_text(errors="replace")) for boot in boots]


def _listing(run: Listing | store.Entry) -> Listing:
    if isinstance(run, Listing):
        return run
    try:
        return listing_of(read_run(store.run_folder(run.id)), run.methods)
    except InputError:
        return Listing(**run._asdict(), run_id=None, kind="unknown", status="damaged")
