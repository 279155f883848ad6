"""What format 1 stored still opens whole. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest

import specctl
from specctl.lock.files import lock_data
from specctl.plan.settings import settings_of, workloads_of
from specctl.recipe import tree
from specctl.record.folder import RunFolder
from specctl.tracking.connection import mlflow_client

SAMPLES = Path(__file__).parent / "formats"
RUN = SAMPLES / "run-1"
STORED = json.loads((RUN / "results.json").read_text())


def holds(found, stored):
    """Later versions may add fields, and may reword messages."""
    if isinstance(stored, dict):
        prose = ("message", "fix", "summary", "advice", "fidelity_detail")
        return all(key in prose or holds(found[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return found == (pytest.approx(stored) if isinstance(stored, float) else stored)


def test_the_recipe_and_its_lock_name_the_settings_that_were_measured():
    lock = specctl.load_recipe(RUN / "lock.yaml")
    measured = {measurement.unit[:2] for measurement in RunFolder(RUN).measurements()}

    assert specctl.load_recipe(RUN / "recipe.yaml").n == [2, 6]
    assert holds(lock_data(lock), tree.parse((RUN / "lock.yaml").read_text()).plain())
    assert {(s.key, w.key) for s in settings_of(lock) for w in workloads_of(lock)} < measured


def test_the_run_folder_gives_its_stored_figures_again(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    (folder / "results.json").unlink()

    assert holds(cli("show", folder, "--json").json["results"], STORED["results"])
    assert cli("diff", folder, RUN, "--json").json["changes"] == []
    assert cli("report", folder, "-o", tmp_path / "report.html").status == 0
    assert '"num_speculative_tokens": 6' in cli("export", folder, "-n", 6).out


def test_an_mlflow_run_is_listed_and_fetched(cli, monkeypatch, mlflow_url):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    with mlflow_client() as client:
        tags = json.loads((SAMPLES / "mlflow-1.json").read_text())["tags"]
        run_id = client.create_run(client.create_experiment("format-1"), tags=tags).info.run_id
        client.log_artifacts(run_id, RUN)

    assert [row["id"] for row in cli("runs", "--recipe", "quickstart", "--json").json["runs"]] == [
        STORED["id"]
    ]
    assert holds(cli("show", run_id, "--json").json["results"], STORED["results"])


def test_a_later_format_is_refused_with_advice(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    (folder / "run.json").write_text('{"version": 3}')
    outcome = cli("show", folder)

    assert outcome.status == 2
    assert "Upgrade specctl" in outcome.err
