"""The MLflow store in use, and a client that gives up soon when it is down."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from specctl.common import paths
from specctl.common.errors import ObstacleError, SpecctlError
from specctl.common.secrets import redact, without_login

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow's own retries block for minutes, and repeat requests that create things.
# An upload is safe to run again instead.
DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{paths.home() / 'mlflow.db'}"


def store_name() -> str:
    """The store's URI as records have it."""
    return without_login(tracking_uri())


def is_shared() -> bool:
    """Whether the store may hold runs that SPECCTL_HOME does not."""
    return bool(os.environ.get("MLFLOW_TRACKING_URI"))


def database_file() -> Path | None:
    uri = store_name()
    return Path(uri.removeprefix("sqlite:///")).absolute() if uri.startswith("sqlite:///") else None


@contextmanager
def mlflow_client() -> Iterator["MlflowClient"]:
    """Whatever goes wrong inside is reported as MLflow being in the way."""
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    try:
        import mlflow

        logging.getLogger("alembic").setLevel(logging.WARNING)
        _prepare_database()
        yield mlflow.MlflowClient(tracking_uri())
    except SpecctlError:
        raise
    except Exception as failure:  # Each of its many back ends raises errors of its own.
        reason = redact(str(failure)).partition("\n")[0]
        if "Max retries exceeded" in reason:
            reason = "it does not answer"
        message = f"MLflow at {store_name()}: {reason[:300]}"
        raise ObstacleError(message, "Check MLFLOW_TRACKING_URI and the server.") from failure


@cache
def preload() -> None:
    """Import MLflow and create its database, which takes seconds, while a server boots."""
    with suppress(ObstacleError), mlflow_client():
        pass


def _prepare_database() -> None:
    import sqlalchemy
    from mlflow.store.db.utils import _initialize_tables

    file = database_file()
    if file is None:
        if tracking_uri().startswith(("postgresql", "mysql", "mssql")):
            # MLflow would try for over a minute.
            sqlalchemy.create_engine(
                tracking_uri(), poolclass=sqlalchemy.NullPool
            ).connect().close()
        return
    with FileLock(file.with_name(f".{file.name}.lock")):
        if not file.exists():
            # Under another name until whole: a half-migrated database can never be opened.
            partial = file.with_name(f".{file.name}.partial")
            for stale in file.parent.glob(f"{partial.name}*"):
                stale.unlink()
            engine = sqlalchemy.create_engine(f"sqlite:///{partial}")
            _initialize_tables(engine)  # type: ignore[no-untyped-call]
            engine.dispose()
            partial.replace(file)
