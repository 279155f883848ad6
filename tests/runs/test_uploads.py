"""What an upload must not take along, and the embedded store under another MLflow."""

import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from specctl.common.errors import ObstacleError
from specctl.tracking.connection import mlflow_client
from specctl.tracking.experiments import experiment_id

SAMPLE = Path(__file__).parents[1] / "formats/run-1"


@pytest.fixture
def copied(tmp_path, home, empty_database):
    home.mkdir()
    shutil.copy(empty_database, home)
    return Path(shutil.copytree(SAMPLE, tmp_path / "copied"))


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("notes.txt", "../outside/private.txt"),
        ("boots/more", "../../outside"),
        (".upload", "../outside"),
    ],
)
def test_a_link_out_of_the_folder_is_refused(cli, copied, home, link, target):
    (copied.parent / "outside").mkdir()
    (copied.parent / "outside/private.txt").write_text("mine")
    (copied / link).symlink_to(target)
    outcome = cli("upload", copied)

    assert (outcome.status, f"{link} is a link out" in outcome.err) == (2, True)
    assert not list(home.rglob("mlartifacts/**/*"))


def test_a_link_within_the_folder_is_sent_to_the_experiment_named(cli, copied, home, monkeypatch):
    (copied / "again.yaml").symlink_to("../copied/lock.yaml")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "ours")
    run_id = cli("upload", copied).out.split()[-1]
    (sent,) = home.rglob("again.yaml")
    assert sent.read_text() == (copied / "lock.yaml").read_text()

    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    assert cli("upload", copied).out.split()[-1] == run_id
    with mlflow_client() as client:
        assert client.get_experiment(client.get_run(run_id).info.experiment_id).name == "ours"


def test_the_package_that_a_store_needs_is_named(cli, copied, monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)  # So no request can be made.
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "in-a-bucket")
    with mlflow_client() as client:
        client.create_experiment("in-a-bucket", "s3://bucket/runs")
    outcome = cli("upload", copied)

    assert (outcome.status, "pip install boto3" in outcome.err) == (3, True)


def test_databricks_is_not_sent_a_name_that_it_refuses(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks")
    with pytest.raises(ObstacleError) as raised:
        experiment_id(client=None, recipe="quickstart")

    assert "MLFLOW_EXPERIMENT_NAME" in raised.value.fix


def sql(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


def mlflow_check(cli):
    checks = cli("doctor", "--offline", "--json").json["checks"]
    return next(check for check in checks if check["name"] == "MLflow")


@pytest.mark.slow
def test_an_older_store_is_backed_up_and_migrated(cli, copied, home):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config

    file, revision = home / "mlflow.db", "SELECT version_num FROM alembic_version"
    run_id = cli("upload", copied).out.split()[-1]
    current = sql(file, revision)
    command.downgrade(_get_alembic_config(f"sqlite:///{file}"), "-1")
    older = sql(file, revision)

    assert mlflow_check(cli)["status"] == "ok"
    (backup,) = home.glob("mlflow.db.*.backup")
    assert (sql(backup, revision), sql(file, revision)) == (older, current)
    assert cli("upload", copied).out.split()[-1] == run_id


@pytest.mark.slow
def test_a_newer_store_is_left_alone_and_doctor_says_what_to_do(cli, copied, home):
    sql(home / "mlflow.db", "UPDATE alembic_version SET version_num = 'ffffffffffff'")
    before = (home / "mlflow.db").read_bytes()
    check = mlflow_check(cli)

    assert (check["status"], "pip install --upgrade mlflow" in check["fix"]) == ("warning", True)
    assert (home / "mlflow.db").read_bytes() == before
