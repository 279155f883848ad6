"""MLflow's SQLite store: creating it, and keeping it in step with the installed MLflow."""

import sqlite3
import subprocess
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from specctl.common.errors import ObstacleError
from specctl.common.progress import log

_START_AFRESH = "move the file away, and send the runs that you want again: `specctl upload RUN`"


def prepare(file: Path, may_migrate: bool) -> None:
    """All work is done on a copy: a half-migrated database can never be opened."""
    import mlflow

    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists():
            with _scratch(file) as new:
                mlflow.MlflowClient(f"sqlite:///{new}").search_experiments(max_results=1)
                _stamp(new, mlflow.__version__)
                new.replace(file)
        elif may_migrate:
            try:
                if _one(file, "PRAGMA user_version") != _stamp_for(file, mlflow.__version__):
                    _migrate(file, mlflow.__version__)
            except sqlite3.Error as failure:
                message = f"MLflow's store {file} cannot be opened: {failure}"
                raise ObstacleError(message, f"If it is damaged, {_START_AFRESH}.") from None


def _migrate(file: Path, version: str) -> None:
    before = _revision(file)
    with _scratch(file) as copy:
        _copy(file, copy)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", f"sqlite:///{copy}"]
        done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if "Can't locate revision" in done.stderr:
            raise ObstacleError(
                f"A newer MLflow than this one, {version}, has written {file}.",
                "Run `pip install --upgrade mlflow`, or give this install its own SPECCTL_HOME.",
            )
        if done.returncode:
            errors = [line for line in done.stderr.splitlines() if "Error" in line] or ["it failed"]
            message = f"MLflow {version} cannot migrate {file}: {errors[-1][:300]}"
            raise ObstacleError(
                message, f"It is unchanged. Use the older MLflow, or {_START_AFRESH}."
            )
        if _revision(copy) != before:
            _copy(file, backup := file.with_name(f"{file.name}.{before}.backup"))
            _copy(copy, file)
            log.warning(
                "specctl migrated %s to MLflow %s. The old file is kept as %s.",
                file,
                version,
                backup.name,
            )
    _stamp(file, version)


@contextmanager
def _scratch(file: Path) -> Iterator[Path]:
    """A new name each time, since MLflow keeps its connection to one that it has seen."""
    try:
        yield file.with_name(f".{file.name}.partial-{uuid.uuid4().hex[:8]}")
    finally:
        for stale in file.parent.glob(f".{file.name}.partial*"):
            stale.unlink()


def _copy(source: Path, target: Path) -> None:
    """In one transaction, so that it is safe while `specctl ui` has either open."""
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def _revision(file: Path) -> object:
    return _one(file, "SELECT max(version_num) FROM alembic_version")


def _stamp_for(file: Path, version: str) -> int:
    """Says that this MLflow has found this schema current, which takes seconds to find out."""
    return zlib.crc32(f"{version} {_revision(file)}".encode()) >> 1


def _stamp(file: Path, version: str) -> None:
    _one(file, f"PRAGMA user_version = {_stamp_for(file, version)}")


def _one(file: Path, statement: str) -> object:
    with closing(sqlite3.connect(file, timeout=20)) as connection:
        row = connection.execute(statement).fetchone()
    return row[0] if row else None
