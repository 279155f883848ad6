import gc
import itertools
import os
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis.internal.conjecture import providers

from specctl import cli as command_line
from specctl.common import paths
from specctl.engine import interference
from specctl.tracking.connection import mlflow_client
from tests import shortcuts
from tests.scripted.rig import Rig
from tests.scripted.running import Fleet
from tests.support import Outcome, mlflow_server

REAL_CACHE = paths.cache()
TOP = Path(__file__).resolve().parents[1]
SHARED = TOP.parent / "shared"
_TESTS = itertools.count()

gc.set_threshold(10_000)  # as specctl's own process has it


def pytest_configure():
    """Hypothesis would also draw constants from whatever modules have been imported. A seeded test
    would then get other examples after any edit, and in another order of tests."""
    providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_modifyitems(items):
    """The tests of an MLflow server come first, so that they go to one worker, which starts it."""
    items.sort(key=lambda item: "mlflow_url" not in item.fixturenames)


def pytest_collection_finish():
    """What has been imported stays, so the garbage collector need not scan it again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    # `mktemp` would list all earlier tests' folders to find the next number.
    folder = tmp_path_factory.getbasetemp() / "state" / str(next(_TESTS))
    folder.mkdir(parents=True)
    monkeypatch.setenv("SPECCTL_HOME", str(folder / "home"))
    monkeypatch.setenv("SPECCTL_CACHE", str(folder / "cache"))
    for name in ("MLFLOW_TRACKING_URI", "SPECCTL_DATASETS", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    return folder / "home"


@pytest.fixture(autouse=True)
def unbothered(request, monkeypatch):
    """Tests run side by side, and are each other's "other work"."""
    if "bothered" not in request.fixturenames:
        monkeypatch.setattr(interference, "_OTHERS_USE", float("inf"))
        monkeypatch.setattr(interference, "probe_seconds", lambda: 0.0001)


@pytest.fixture
def bothered():
    """Lets a test see other work on the CPU, as a user's run does."""


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the folder `shared`, with other people's data, is not beside the checkout")
    return SHARED


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        status = command_line.run(
            [os.fspath(a) if isinstance(a, Path) else str(a) for a in arguments]
        )
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Migrating a new MLflow database takes seconds, so one is kept between sessions."""
    kept = TOP / ".pytest_cache" / f"mlflow-{version('mlflow')}" / "mlflow.db"
    if not kept.exists():
        folder = tmp_path_factory.mktemp("mlflow")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
            patch.chdir(folder)
            with mlflow_client():
                pass
        kept.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "mlflow.db", f"{kept}.{os.getpid()}")
        Path(f"{kept}.{os.getpid()}").replace(kept)
    return kept


@pytest.fixture
def with_report():
    """Lets a run write its report.html, as a user's run does."""


@pytest.fixture
def with_upload(home, empty_database):
    """Lets a run upload itself to MLflow, as a user's run does. `mlflow_url` implies it."""
    home.mkdir(exist_ok=True)
    shutil.copy(empty_database, home)


@pytest.fixture
def with_sampling_test():
    """Lets the test of sampled answers collect as much evidence as in a user's run."""


@pytest.fixture
def lean_runs(request, monkeypatch):
    """Runs end with no report and no upload, unless the test asks for the fixtures above."""
    asked_by = {"report": {"with_report"}, "upload": {"with_upload", "mlflow_url"}}
    unwanted = [step for step, names in asked_by.items() if names.isdisjoint(request.fixturenames)]
    shortcuts.omit(unwanted, monkeypatch.setattr)
    monkeypatch.setenv(shortcuts.VARIABLE, " ".join(unwanted))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    if {"with_sampling_test", "real_engine"}.isdisjoint(request.fixturenames):
        monkeypatch.setattr("specctl.measure.sampling._MOST_ANSWERS", 8)


@pytest.fixture
def short_tmp(monkeypatch):
    """A temporary folder for servers' sockets, so that tests are not each other's neighbours."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


@pytest.fixture
def fixed_passes():
    """Scripted recipes set `repeats: 2`: for runs in other processes, whose times are real."""


@pytest.fixture
def scripted(request, tmp_path, home, lean_runs, short_tmp, monkeypatch):
    home.mkdir(exist_ok=True)
    rig = Rig(tmp_path / "rig", "fixed_passes" in request.fixturenames)
    rig.as_processes = "bothered" in request.fixturenames
    rig.install(monkeypatch.setattr)
    yield rig
    survivors = rig.survivors()
    for process in survivors:
        process.kill()
    assert not survivors


@pytest.fixture
def real_engine(monkeypatch):
    """The user's own cache, so that the CPU engine is installed only once."""
    monkeypatch.setenv("SPECCTL_CACHE", str(REAL_CACHE))


@pytest.fixture(scope="session")
def mlflow_url(tmp_path_factory, empty_database):
    with mlflow_server(tmp_path_factory.mktemp("server"), empty_database) as url:
        yield url


@pytest.fixture
def fleet(tmp_path, home, lean_runs, monkeypatch):
    """Scripted servers that are already running."""
    home.mkdir(exist_ok=True)
    monkeypatch.delenv("VLLM_API_KEY", raising=False)
    monkeypatch.setattr("specctl.runner.servers.traffic._SECONDS_APART", 0)
    monkeypatch.setattr("specctl.measure.remote._PAUSES", (0.001,) * 3)
    running = Fleet(tmp_path / "fleet")
    yield running
    for server in running.servers.values():
        server.stop()
