"""A run folder's figures: reading them, and sending them to MLflow."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pydantic import ValidationError

from specctl.analysis.recorded import Recorded
from specctl.common.errors import FindingsError, InputError, ObstacleError, SpecctlError
from specctl.common.files import hash_file, read_cached, write_json, write_text
from specctl.common.outlet import pass_on
from specctl.common.progress import log
from specctl.common.version import __version__
from specctl.formats import runs
from specctl.record import store
from specctl.record.folder import REPORT, RESULTS, RunBusy, RunFolder
from specctl.record.model import RunInfo
from specctl.record.run import Run
from specctl.record.sharing import Shareable
from specctl.runner.runs.report import report_of
from specctl.runner.summary import summarize
from specctl.tracking.connection import is_shared, require_answer, store_name
from specctl.tracking.upload import upload


class Uploads(NamedTuple):
    """Run ids."""

    done: list[str]
    refused: list[str]


def read_run(folder: RunFolder, info: RunInfo | None = None) -> Run:
    """The run's figures: from results.json if this version wrote it, else from its samples."""
    info = info or folder.info()
    run = None
    if info.ended:
        stored = read_cached(folder.path / RESULTS)
        runs.RESULTS.apply(stored, folder.path / RESULTS)
        with suppress(ValidationError):
            run = Run.model_validate(stored)
    if run is None or (run.specctl, run.status) != (__version__, info.status):
        run = summarize(info, folder.lock(), folder.measurements(with_scans=True), folder.path)
    return _placed(run, folder, info)


def recorded(folder: RunFolder) -> Recorded:
    """The run with its samples, as comparisons and choices need it."""
    return Recorded(read_run(folder), folder.lock(), folder.measurements())


def read_shareable(folder: RunFolder, info: RunInfo | None = None) -> Recorded:
    """The run for anything that may be passed on: without the text of a dataset that is not public.

    Its figures are derived anew, since results.json can quote that text.
    """
    shareable = Shareable.of(folder)
    info, lock = shareable.info(info or folder.info()), shareable.lock
    measurements = shareable.measurements(with_scans=True)
    run = summarize(info, lock, measurements, folder.path)
    run.withheld = lock.withheld
    return Recorded(_placed(run, folder, info), lock, [m for m in measurements if not m.boot.scan])


def _placed(run: Run, folder: RunFolder, info: RunInfo) -> Run:
    run.folder = folder.path
    run.run_id = info.uploads.get(store_name()) or next(iter(info.uploads.values()), None)
    return run


@contextmanager
def _shareable_copy(folder: RunFolder, info: RunInfo) -> Iterator[Recorded]:
    """Within the folder, where large files can be linked instead of copied."""
    staged, stored_report = folder.path / ".upload", folder.path / REPORT
    shutil.rmtree(staged, ignore_errors=True)  # left by an upload that was killed
    try:
        shared = read_shareable(folder, info)
        shared.run.folder = Shareable(folder, shared.lock).copy_to(staged, info).path
        if info.ended:
            write_json(staged / RESULTS, {**shared.run.to_json(), "folder": "."})
            # Earlier releases put prompts in the report, and so does `report --answers`.
            if stored_report.is_file() and hash_file(stored_report) == info.report_sha256:
                pass_on(stored_report, staged / REPORT)
            else:
                write_text(staged / REPORT, report_of([shared]))
        yield shared
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def upload_run(folder: RunFolder) -> str:
    """Send one run to MLflow. Raises RunBusy while another process writes or uploads it."""
    with folder.held():
        info = folder.info()
        info.status = "interrupted" if info.status == "running" else info.status
        with _shareable_copy(folder, info) as shared:
            run_id = upload(shared.run, shared.lock, info.uploads.get(store_name()))
        info.uploads[store_name()] = run_id
        folder.save(info)
        store.clear_pending(info.id)
    return run_id


def upload_pending() -> Uploads:
    """Every run that waits for this store and is not still at work. Raises only if it is down."""
    uploads, pending = Uploads([], []), _waiting_for_this_store()
    if pending:
        require_answer()
    for folder in pending:
        try:
            if folder.info().status != "submitted":
                upload_run(folder)
                uploads.done.append(folder.path.name)
        except RunBusy:
            continue
        except (InputError, FindingsError, ObstacleError) as failure:  # It holds no other back.
            if isinstance(failure, ObstacleError):
                require_answer()
                uploads.refused.append(folder.path.name)
            log.warning("Run %s is not uploaded: %s", folder.path.name, failure.message)
            if failure.fix:
                log.warning("  %s", failure.fix)
    return uploads


def _waiting_for_this_store() -> list[RunFolder]:
    """A run whose mark names no store can safely go only to the one in SPECCTL_HOME."""
    here = {store_name()} if is_shared() else {store_name(), None}
    pending = store.pending()
    if others := [run_id for run_id, meant_for in pending.items() if meant_for not in here]:
        log.info(
            "%s not meant for this MLflow store. To upload to it anyway, run: specctl upload %s",
            "One waiting run was" if len(others) == 1 else f"{len(others)} waiting runs were",
            " ".join(others),
        )
    return [store.run_folder(run_id) for run_id in pending if run_id not in others]


def upload_and_read(own: RunFolder, boots: int, reused: list[str] | None = None) -> Run:
    """Upload the run if MLflow is there, and return it either way."""
    store.make_latest(own.path.name)
    _upload_if_possible()
    run = read_run(own)
    sources = {result.reused_from for result in run.results}
    run.boots, run.reused = boots, reused or sorted(filter(None, sources))
    return run


def _upload_if_possible() -> None:
    try:
        upload_pending()
    except SpecctlError as failure:
        log.warning("The run was not uploaded: %s", failure.message)
        if failure.fix:
            log.warning("  %s", failure.fix)
        log.warning("The run is safe on disk. The next `apply`, or `specctl upload`, sends it.")
