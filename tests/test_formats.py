"""What each format stored still opens whole. The samples are never edited."""

import json
import shutil
from pathlib import Path

import pytest

import specctl
from specctl.datasets.stored import stored_prompts
from specctl.lock.files import lock_data
from specctl.plan.settings import settings_of
from specctl.plan.workloads import workloads_of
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


def test_a_run_of_format_2_gives_its_figures_and_answers_again(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-2", tmp_path / "run")
    stored = json.loads((folder / "results.json").read_text())
    (folder / "results.json").unlink()

    assert holds(cli("show", folder, "--json").json["results"], stored["results"])
    assert "parcel" in cli("show", folder, "--answers").out


def test_a_run_of_format_2_keeps_its_variants_rates_and_costs(cli, tmp_path):
    folder = shutil.copytree(SAMPLES / "run-2-rates", tmp_path / "run")
    stored = json.loads((folder / "results.json").read_text())
    (folder / "results.json").unlink()
    shown = cli("show", folder, "--json").json

    assert holds(shown["results"], stored["results"])
    assert shown["decision"][:2] == [
        "The plain server under today serves 1.7 requests/s per GPU within your limits.",
        "For 10 requests/s: 6 GPUs, at 2.01 per million tokens.",
    ]
    assert cli("report", folder, "-o", tmp_path / "report.html").status == 0


def test_a_published_recipe_of_format_2_keeps_its_tools_and_turns(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("registry", "add", "team", SAMPLES / "registry-2")

    assert cli("registry", "pull", "team/gateway-log@1").status == 0
    pin = specctl.load_recipe("gateway-log.lock.yaml").pins.prompts["gateway-log"]
    prompts = stored_prompts(SAMPLES / "registry-2/published/gateway-log/1", pin.sha256)
    assert max(one.turn for one in prompts) == 4
    assert sum("tools" in one.shaping for one in prompts) == 12


@pytest.mark.parametrize(("version", "name"), [(1, "quickstart"), (2, "gateway-log")])
def test_an_mlflow_run_is_listed_and_fetched(cli, monkeypatch, mlflow_url, version, name):
    run = SAMPLES / f"run-{version}"
    stored = json.loads((run / "results.json").read_text())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    with mlflow_client() as client:
        tags = json.loads((SAMPLES / f"mlflow-{version}.json").read_text())["tags"]
        run_id = client.create_run(
            client.create_experiment(f"format-{version}"), tags=tags
        ).info.run_id
        client.log_artifacts(run_id, run)

    assert [row["id"] for row in cli("runs", "--recipe", name, "--json").json["runs"]] == [
        stored["id"]
    ]
    assert holds(cli("show", run_id, "--json").json["results"], stored["results"])


def test_a_later_format_is_refused_with_advice(cli, tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    (folder / "run.json").write_text('{"version": 3}')
    outcome = cli("show", folder)

    assert outcome.status == 2
    assert "Upgrade specctl" in outcome.err


def test_the_released_columns_of_csv_keep_their_places(cli, tmp_path):
    header = cli("show", shutil.copytree(RUN, tmp_path / "run"), "--csv").out.partition("\n")[0]

    assert header.startswith(
        "trial,baseline,candidate,draft,method,n,dataset,concurrency,temperature,status,"
        "tokens_per_s,speedup,speedup_ci_covers,mean_accepted_length,acceptance_rate,fidelity,"
        "speedup_low,speedup_high,per_position,findings,ttft_ms_p50,ttft_ms_p99,tpot_ms_p50,"
        "tpot_ms_p99,latency_ms_p50,latency_ms_p99,"
    )
