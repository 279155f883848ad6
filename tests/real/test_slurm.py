"""A real two-node Slurm on loopback. `.ci/services` starts it."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from specctl.tracking.connection import mlflow_client
from tests.support import default_interrupt, finish, require, start, wait_for

pytestmark = pytest.mark.slurm

NO_GPUS = ("--on", "slurm", "--gpus-per-job", 0)


@pytest.fixture(autouse=True)
def cluster():
    require(os.environ.get("SPECCTL_TEST_REGISTRY"), "needs a Slurm cluster: see .ci/services")


def jobs(run_id):
    listing = subprocess.check_output(
        ["squeue", "-h", "-o", "%i %N", "-n", f"specctl-{run_id}"], text=True
    )
    return dict(line.partition(" ")[::2] for line in listing.splitlines())


def measured(home):
    boots = [
        json.loads((f.parents[1] / "boot.json").read_text())
        for f in home.glob("runs/*/boots/*/*/outcome.json")
    ]
    return sorted(boot["setting"]["n"] or 0 for boot in boots)


def test_a_cancelled_job_is_resumed_into_one_run(cli, recipe, qwen3, home):
    path = recipe(model=qwen3, method="ngram", n=[2, 3])
    apply = ("apply", path, "--on", "slurm", "--settings-per-job", 1, "--time", 20, "--json")
    run = cli(*apply, "--detach").json
    assert run["status"] == "submitted"
    wait_for(lambda: set(jobs(run["id"]).values()) == {"node1", "node2"})
    wait_for(lambda: measured(home) == [0, 0], 600)
    subprocess.run(["scancel", max(jobs(run["id"]), key=int)], check=True)

    waited = cli("wait", run["id"])
    assert (waited.status, measured(home)) == (3, [0, 0, 2])
    assert "1 measurement left" in waited.err

    resumed = cli(*apply).json
    assert (resumed["id"], resumed["boots"], resumed["status"]) == (run["id"], 2, "finished")
    candidates = [result for result in resumed["results"] if result["n"]]
    assert [result["fidelity"] for result in candidates] == ["identical"] * 2
    assert len({result["baseline"] for result in candidates}) == 2
    with mlflow_client() as client:
        assert len(client.search_runs([client.get_run(resumed["run_id"]).info.experiment_id])) == 5
    assert (
        cli("diff", "latest", "latest").status == cli("report", "-o", home / "r.html").status == 0
    )


def test_ctrl_c_cancels_the_jobs_and_says_so(cli, scripted, home):
    scripted.script(n4={"stall_at": 2})
    process = start("apply", scripted(), *NO_GPUS, preexec_fn=default_interrupt)
    wait_for(lambda: len(scripted.boots()) == 3)
    process.send_signal(signal.SIGINT)
    outcome = finish(process)

    assert outcome.status == 130
    assert "Cancelled Slurm job" in outcome.err
    run = cli("show", "--json").json
    wait_for(lambda: not jobs(run["id"]) and not scripted.survivors())
    assert (run["status"], measured(home)) == ("interrupted", [0, 2])


def test_a_refused_job_is_explained(cli, scripted):
    outcome = cli("apply", scripted(), *NO_GPUS, "--partition", "absent")

    assert (outcome.status, cli("show", "--json").json["status"]) == (3, "interrupted")
    assert "invalid partition" in outcome.err


def test_a_requeued_job_repeats_only_its_boot_and_a_baseline(cli, scripted):
    scripted.script(n4={"stall_at": 2})
    run = cli("apply", scripted(private=True), *NO_GPUS, "--detach", "--json").json
    wait_for(lambda: len(scripted.boots()) == 3)
    scripted.script()
    (job,) = jobs(run["id"])
    subprocess.run(["scontrol", "requeue", job], check=True)
    picked_up = cli("apply", scripted(private=True), *NO_GPUS, "--json").json

    assert (picked_up["id"], picked_up["status"]) == (run["id"], "finished")
    assert [boot["n"] for boot in scripted.boots()] == [0, 2, 4, 0, 4]
    assert cli("reproduce", "--json").json["outputs"]["verdict"] == "reproduced"


def test_a_job_runs_the_recipe_s_image_through_apptainer(cli, recipe, qwen3):
    require(shutil.which("apptainer"), "needs Apptainer")
    image = f"{os.environ['SPECCTL_TEST_REGISTRY']}/specctl-cpu:ci"
    path = recipe(model=qwen3, method="none", image=image)
    outcome = cli("apply", path, "--on", "slurm", "--runtime", "apptainer", "--json")

    assert outcome.status == 0, outcome.err + outcome.out
    assert outcome.json["results"][0]["output_tokens"] == 2 * 4 * 32
