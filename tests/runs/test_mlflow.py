"""Runs in MLflow: the default SQLite store, and a real server."""

import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest

from specctl.tracking.connection import mlflow_client
from tests.support import by_n, free_port

pytestmark = pytest.mark.usefixtures("with_upload")


def stored(name):
    with mlflow_client() as client:
        runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    parents = [run for run in runs if run.data.tags["specctl.role"] == "run"]
    return parents, [run for run in runs if run not in parents]


def test_a_parent_holds_the_folder_and_each_trial_is_a_searchable_child(
    cli, scripted, home, monkeypatch
):
    monkeypatch.chdir(scripted.folder)
    scripted.script(n4={"exit": 1})
    run = cli("apply", scripted(), "--json").json

    (parent,), children = stored("recipe")
    assert (parent.info.run_id, parent.info.status) == (run["run_id"], "FAILED")
    assert parent.data.tags["vllm"] == "0.32.0"
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {run["run_id"]}
    assert sorted(child.info.status for child in children) == ["FAILED", "FINISHED", "FINISHED"]
    with mlflow_client() as client:
        condition = "params.method = 'ngram' and metrics.mean_accepted_length > 2"
        (found,) = client.search_runs([parent.info.experiment_id], condition)
        curve = client.get_metric_history(found.info.run_id, "per_position")
        artifacts = {item.path for item in client.list_artifacts(run["run_id"])}
    assert found.data.metrics["speedup"] == by_n(run)[2]["speedup"]
    assert [point.value for point in curve] == by_n(run)[2]["per_position"]
    assert artifacts == {
        "boots",
        "recipe.yaml",
        "lock.yaml",
        "run.json",
        "results.json",
        "report.html",
    }
    assert parent.info.artifact_uri.startswith(home.as_uri())
    assert not Path("mlruns").exists()
    assert cli("show", found.info.run_id, "--json").json["id"] == run["id"]
    assert cli("show", run["run_id"][:20], "--json").json["id"] == run["id"]


def test_the_description_gives_the_answer_and_an_edit_to_it_survives(cli, scripted):
    run = cli("apply", scripted(n=2), "--json").json
    (parent,), _ = stored("recipe")
    assert "Deploy ngram N=2." in parent.data.tags["mlflow.note.content"]
    assert parent.info.run_name == f"speculate 2.00x with ngram N=2: recipe {run['id']}"

    with mlflow_client() as client:
        client.set_tag(run["run_id"], "mlflow.note.content", "Deployed on Monday")
    assert cli("upload", run["id"]).status == 0
    assert stored("recipe")[0][0].data.tags["mlflow.note.content"] == "Deployed on Monday"


def test_ui_links_to_the_list_of_runs(cli, scripted, monkeypatch):
    cli("apply", scripted(n=2))
    (parent,), _ = stored("recipe")
    monkeypatch.setattr("os.execve", lambda *_: None)

    link = unquote(cli("ui", "--port", 5001).out.split()[-1])
    page = f'compare-experiments/s?experiments=["{parent.info.experiment_id}"]'
    assert link == f"http://127.0.0.1:5001/#/{page}&workflowType=machine_learning"


def test_measuring_goes_on_while_mlflow_is_down(cli, scripted, monkeypatch, mlflow_url):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    outcome = cli("apply", scripted(name="down", n=2), "--json")
    assert (outcome.status, outcome.json["run_id"]) == (0, None)
    assert "The run was not uploaded" in outcome.err
    assert cli("upload").status == 3

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    again = cli("apply", scripted(name="down", n=2), "--json").json
    (parent,), children = stored("down")
    assert (again["boots"], again["run_id"], len(children)) == (0, parent.info.run_id, 2)
    assert cli("upload").out == "Uploaded 0 runs.\n"


@pytest.mark.parametrize("call", ["set_terminated", "log_batch", "log_artifacts"])
def test_an_upload_that_breaks_off_is_completed_without_duplicates(
    cli, scripted, monkeypatch, call
):
    def drop(*_, **__):
        raise ConnectionError("the server went away")

    with monkeypatch.context() as patch:
        patch.setattr(f"mlflow.MlflowClient.{call}", drop)
        assert cli("apply", scripted(n=2), "--json").json["run_id"] is None
    assert cli("upload").out == "Uploaded 1 run.\n"

    parents, children = stored("recipe")
    assert [run.info.status for run in (*parents, *children)] == ["FINISHED"] * 3
    assert all(child.data.metrics["tokens_per_s"] for child in children)


def test_a_colleague_needs_only_the_server_and_an_id(
    cli, scripted, monkeypatch, tmp_path, mlflow_url
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    (scripted.folder / "chat.jinja").write_text("{{ messages }}")
    name = "it's `odd` <b>%"
    public = {"source": "./prompts.txt", "public": True}
    recipe = scripted(name=name, n=2, serve={"chat_template": "./chat.jinja"}, dataset=public)
    run = cli("apply", recipe, "--json").json
    for file in (recipe, scripted.folder / "prompts.txt", scripted.folder / "chat.jinja"):
        file.unlink()
    monkeypatch.setenv("SPECCTL_HOME", str(tmp_path / "colleague"))

    assert [row["id"] for row in cli("runs", "--recipe", name, "--json").json["runs"]] == [
        run["id"]
    ]
    assert cli("show", run["id"][:8], "--json").json["results"] == run["results"]
    refused = cli("reproduce", run["run_id"])
    assert (refused.status, len(scripted.boots())) == (1, 2)
    assert "run the program" in refused.err

    again = cli("reproduce", run["run_id"], "--trust", "--json").json
    assert [again[part]["verdict"] for part in ("inputs", "outputs", "acceptance")] == [
        "reproduced"
    ] * 3
    with mlflow_client() as client:
        assert client.get_run(again["run_id"]).data.tags["specctl.reproduces"] == run["id"]
    assert cli("diff", run["run_id"], "latest", "--json").json["changes"] == []


def test_runs_are_filtered_and_paged_across_this_machine_and_the_server(
    cli, scripted, home, monkeypatch, mlflow_url
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    ids = [
        cli("apply", scripted(name="paged", n=2, description=str(number)), "--json").json["id"]
        for number in range(5)
    ]
    for run_id in ids[::2]:
        shutil.rmtree(home / "runs" / run_id)

    pages = [
        cli("runs", "--recipe", "paged", "--limit", 2, "--page", page, "--json").json
        for page in (1, 2, 3)
    ]
    assert [row["id"] for page in pages for row in page["runs"]] == ids[::-1]
    assert [page["next_page"] for page in pages] == [2, 3, None]
    for flags, count in (
        (("--method", "NGRAM", "--model", "target"), 5),
        (("--method", "mtp"), 0),
        (("--model", "qwen"), 0),
    ):
        assert len(cli("runs", "--recipe", "paged", *flags, "--json").json["runs"]) == count


def test_no_secret_is_written_anywhere(cli, scripted, home, monkeypatch, mlflow_url, tmp_path):
    secrets = {
        "HF_TOKEN": "planted-in-the-shell",
        "S3_SECRET": "planted-in-env",
        "flag": "planted-in-a-flag",
    }
    monkeypatch.setenv("HF_TOKEN", secrets["HF_TOKEN"])
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", mlflow_url.replace("://", "://user:planted-in-a-url@")
    )
    scripted.script(log="starting with $HF_TOKEN and $S3_SECRET")
    recipe = scripted(
        name="secrets",
        n=2,
        env={"S3_SECRET": secrets["S3_SECRET"]},
        serve={"api_key": secrets["flag"]},
    )
    commands = (
        *(
            ("validate", recipe),
            ("lock", recipe, "-o", home / "x.lock.yaml"),
            ("plan", recipe),
            ("apply", recipe),
        ),
        *(
            ("show", "--json"),
            ("logs",),
            ("report", "-o", home / "r.html"),
            ("export", "latest"),
            ("doctor", "--offline"),
        ),
    )
    outcomes = [cli(*command) for command in commands]

    assert [outcome.status for outcome in outcomes] == [0] * len(commands)
    assert scripted.boots()[0]["env"]["S3_SECRET"] == secrets["S3_SECRET"]
    assert "starting with [redacted] and [redacted]" in outcomes[5].out
    assert "planted" not in "".join(outcome.out + outcome.err for outcome in outcomes)
    assert not [
        file for file in home.rglob("*") if file.is_file() and b"planted" in file.read_bytes()
    ]
    parents, children = stored("secrets")
    assert len(children) == 2
    assert "planted" not in str([run.to_dictionary() for run in (*parents, *children)])


def test_a_damaged_run_holds_no_other_back(cli, scripted, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("specctl.runner.runs.results.upload_pending", list)
        damaged = cli("apply", scripted(name="damaged", n=2), "--json").json
    (Path(damaged["folder"]) / "lock.yaml").write_text("[")
    outcome = cli("apply", scripted(n=3), "--json")

    assert outcome.json["run_id"]
    assert f"Run {damaged['id']} is not uploaded" in outcome.err
