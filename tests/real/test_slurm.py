"""A real two-node Slurm on loopback. `.ci/services` starts it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from specctl.record.folder import RunFolder
from specctl.tracking.connection import mlflow_client
from tests.support import codes, default_interrupt, finish, require, start, wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.usefixtures("fixed_passes")]

NO_GPUS = ("--on", "slurm", "--gpus-per-job", 0)


@pytest.fixture(autouse=True)
def cluster():
    require(os.environ.get("SPECCTL_TEST_REGISTRY"), "needs a Slurm cluster: see .ci/services")


def jobs(run_id):
    listing = subprocess.check_output(
        ["squeue", "-h", "--all", "-o", "%i %N", "-n", f"specctl-{run_id}"], text=True
    )
    return dict(line.partition(" ")[::2] for line in listing.splitlines())


def measured(home):
    boots = [
        json.loads((f.parents[1] / "boot.json").read_text())
        for f in home.glob("runs/*/boots/*/*/outcome.json")
    ]
    return sorted(boot["setting"]["n"] or 0 for boot in boots)


@pytest.mark.usefixtures("with_upload")
def test_a_cancelled_job_is_resumed_into_one_run(cli, scripted, home):
    scripted.script(n2={"waits_for": "go"}, n3={"stall_at": 2})
    apply = ("apply", scripted(n=[2, 3]), *NO_GPUS, "--settings-per-job", 1, "--time", 20, "--json")
    run = cli(*apply, "--detach").json
    assert run["status"] == "submitted"
    wait_for(lambda: len(scripted.boots()) == 4)
    assert (set(jobs(run["id"]).values()), measured(home)) == ({"node1", "node2"}, [0, 0])
    subprocess.run(["scancel", max(jobs(run["id"]), key=int)], check=True)
    (scripted.folder / "go").touch()
    scripted.script()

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


def queued(field):
    listing = subprocess.check_output(["squeue", "-h", "--all", "-o", field], text=True)
    return listing.splitlines()


@pytest.fixture
def parked():
    """Options that leave jobs pending, in the partition that is hidden and down."""
    yield (*NO_GPUS, "--partition", "hidden")
    subprocess.run(["scancel", "--partition", "hidden"], check=True)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_hang_up_leaves_the_jobs_queued(cli, scripted, parked, number):
    run = cli("apply", scripted(), *parked, "--detach", "--json").json
    process = start("wait", run["id"])
    assert "1 pending" in process.stderr.readline()
    process.send_signal(number)

    assert f"specctl wait {run['id']}" in finish(process).err
    assert len(jobs(run["id"])) == 1
    assert cli("show", "--json").json["status"] == "submitted"


def test_an_ordinary_user_finds_and_cancels_jobs_in_a_hidden_partition(parked, short_tmp):
    script = """
import os, subprocess
from specctl.runner.places.slurm import commands as slurm
os.setgid(65534), os.setuid(65534)
subprocess.run("sbatch -Q -p hidden -J unseen --wrap true".split(), check=True)
print(len(subprocess.check_output("squeue -h -n unseen".split())), *slurm.states("unseen").values())
slurm.cancel("unseen")
print(slurm.states("unseen"))
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)

    assert said == "0 PENDING\n{}\n"


def test_flags_outrank_the_variables_of_sbatch(cli, scripted, parked, monkeypatch):
    given = {"PARTITION": "test", "TIMELIMIT": "5", "JOB_NAME": "mine", "ARRAY_INX": "1-3"}
    for name, value in given.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    options = ("--time", 20, "--sbatch", "--comment 'two words'", "--detach", "--json")
    run = cli("apply", scripted(), *parked, *options).json

    assert [row for row in queued("%j %P %l %k %K") if run["id"] in row] == [
        f"specctl-{run['id']} hidden 20:00 two words N/A"
    ]


def test_jobs_beyond_a_submit_limit_follow_as_places_free_up(cli, scripted, monkeypatch):
    path = scripted(n=[1, 2, 3], env={"QUEUES": "${QUEUES}"})
    monkeypatch.setenv("QUEUES", "2")
    options = ("--partition", "limited", "--settings-per-job", 1, "--detach", "--json")
    outcome = cli("apply", path, *NO_GPUS, *options)
    assert "QOSMaxSubmitJobPerUserLimit" in outcome.err
    assert (outcome.status, len(jobs(outcome.json["id"]))) == (0, 2)

    waited = cli("wait", "--json")
    assert (waited.json["status"], waited.err.count("Submitted job")) == ("finished", 1)
    assert sorted(boot["n"] for boot in scripted.boots()) == [0, 0, 0, 1, 2, 3]


def test_another_shell_s_variables_never_reach_the_rest_of_a_run(cli, scripted, monkeypatch):
    options = ("--partition", "limited", "--settings-per-job", 1, "--sbatch=--hold", "--detach")
    run = cli("apply", scripted(n=[1, 2, 3]), *NO_GPUS, *options, "--json").json
    subprocess.run(["scancel", *jobs(run["id"])], check=True)
    monkeypatch.setenv("VLLM_ROCM_USE_AITER", "1")
    waited = cli("wait")

    assert (waited.status, jobs(run["id"])) == (3, {})
    assert "leaves 1 job unsubmitted" in waited.err


def test_a_variable_that_the_job_inherits_is_a_change(cli, scripted, monkeypatch):
    boots = []
    for value in "001":
        monkeypatch.setenv("VLLM_ROCM_USE_AITER", value)
        boots.append(
            cli("apply", scripted(method="none", n=None), *NO_GPUS, "--json").json["boots"]
        )

    assert boots == [1, 0, 1]


def test_only_the_nodes_need_docker(cli, scripted, monkeypatch, short_tmp):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{short_tmp}/none.sock")
    image = f"{os.environ['SPECCTL_TEST_REGISTRY']}/specctl-cpu:ci"
    outcome = cli("apply", scripted(engine=None, image=image), *NO_GPUS)

    assert (outcome.status, "Submitted job" in outcome.err) == (3, True)
    assert "Where the nodes have no Docker, use --runtime apptainer" in outcome.err


def test_a_search_and_its_reproduction_run_as_jobs(cli, scripted):
    tuned = cli("tune", scripted(n=[1, 2, 3, 4, 5, 6]), *NO_GPUS, "--max-boots", 2, "--json").json
    assert (tuned["status"], tuned["boots"], codes(tuned) >= {"budget-spent"}) == (
        "finished",
        2,
        True,
    )

    again = cli("reproduce", *NO_GPUS, "--json")
    assert (again.json["outputs"]["verdict"], "Submitted job" in again.err) == ("reproduced", True)
    ns = [boot["n"] for boot in scripted.boots()]
    assert ns[:2] == ns[2:]


def test_a_scan_and_the_boot_that_it_chooses_run_in_one_job(cli, scripted):
    """A job's times are real, so any N may be chosen, and all of them if the scan is disturbed."""
    scripted.script(log="Using V2 Model Runner")
    path = scripted(n=[1, 2, 4], load={"scan": True, "drain": True})
    outcome = cli("apply", path, *NO_GPUS, "--settings-per-job", 1, "--json")
    run = outcome.json

    assert (run["status"], outcome.err.count("Submitted job")) == ("finished", 1)
    measurements = RunFolder(Path(run["folder"])).measurements(with_scans=True)
    scanned = [one.boot.setting.n for one in measurements if one.boot.scan and one.outcome.ok]
    assert sorted(scanned) == [1, 2, 4]
    assert {result["n"] for result in run["results"]} == {None, 1, 2, 4}
    assert any(result["n"] and result["measured_on"] == "boot" for result in run["results"])


def test_an_image_file_that_changes_in_the_queue_is_not_measured(cli, scripted):
    (scripted.folder / "v.sif").write_text("as locked")
    path = scripted(engine=None, image="./v.sif")
    run = cli("apply", path, *NO_GPUS, "--sbatch=--hold", "--detach", "--json").json
    (scripted.folder / "v.sif").write_text("built anew")
    subprocess.run(["scontrol", "release", *jobs(run["id"])], check=True)

    assert "v.sif has changed since the job was submitted" in cli("wait").err
