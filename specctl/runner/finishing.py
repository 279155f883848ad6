"""From a run folder to its figures, its report and its place in MLflow."""

from contextlib import suppress
from functools import cache
from importlib import import_module

from pydantic import ValidationError

from specctl.analysis.summary import summarize
from specctl.common.errors import FindingsError, InputError, ObstacleError, SpecctlError
from specctl.common.files import write_json, write_text
from specctl.common.progress import log
from specctl.common.version import __version__
from specctl.record import store
from specctl.record.folder import REPORT, RESULTS, RunBusy, RunFolder
from specctl.record.model import RunInfo, now
from specctl.record.results import Run
from specctl.tracking.connection import mlflow_client, store_name
from specctl.tracking.upload import upload


def read_run(folder: RunFolder, info: RunInfo | None = None) -> Run:
    """results.json serves if this version wrote it; otherwise the figures are derived again."""
    info = info or folder.info()
    run = None
    if info.ended:
        with suppress(OSError, ValidationError):
            run = Run.model_validate_json((folder.path / RESULTS).read_bytes())
    if run is None or (run.specctl, run.status) != (__version__, info.status):
        run = summarize(info, folder.lock(), folder.measurements(), folder.path)
    run.folder = folder.path
    run.run_id = info.uploads.get(store_name()) or next(iter(info.uploads.values()), None)
    return run


def conclude(folder: RunFolder, info: RunInfo) -> None:
    """run.json is written last, so a run that has ended has its results and report."""
    from specctl.render.report import report

    lock = folder.lock()
    run = summarize(info, lock, folder.measurements(), folder.path)
    failed = not run.results or any(result.status == "failed" for result in run.results)
    run.status = info.status = "failed" if failed else "finished"
    write_json(folder.path / RESULTS, {**run.to_json(), "folder": "."})
    write_text(folder.path / REPORT, report([(run, lock)]))
    info.ended = now()
    store.mark_pending(info.id)
    folder.save(info)


def upload_run(folder: RunFolder) -> str:
    """Raises RunBusy while another process writes or uploads it."""
    with folder.held():
        info = folder.info()
        info.status = "interrupted" if info.status == "running" else info.status
        run_id = upload(read_run(folder, info), folder.lock())
        info.uploads[store_name()] = run_id
        folder.save(info)
        store.clear_pending(info.id)
    return run_id


def upload_pending() -> list[str]:
    """Every run that MLflow lacks, but for those still at work. Returns their ids."""
    uploaded = []
    for folder in store.pending():
        try:
            if folder.info().status != "submitted":
                upload_run(folder)
                uploaded.append(folder.path.name)
        except RunBusy:
            continue
        except (InputError, FindingsError) as damage:  # It must not hold the others back.
            log.warning("Run %s is not uploaded: %s", folder.path.name, damage.message)
    return uploaded


def deliver(own: RunFolder, boots: int, reused: list[str] | None = None) -> Run:
    """Upload the run if MLflow is there, and return it either way."""
    if store_name() not in own.info().uploads:
        store.mark_pending(own.path.name)
    try:
        upload_pending()
    except SpecctlError as failure:
        log.warning("Not uploaded: %s", failure.message)
        log.warning("The run is safe on disk. The next `apply`, or `specctl upload`, sends it.")
    run = read_run(own)
    sources = {result.reused_from for result in run.results}
    run.boots, run.reused = boots, reused or sorted(filter(None, sources))
    return run


@cache
def prepare() -> None:
    """The slow imports that the end of a run needs, for while its first server boots."""
    import_module("scipy.special")
    import_module("specctl.render.report")
    with suppress(ObstacleError), mlflow_client():
        pass
