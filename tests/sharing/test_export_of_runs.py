"""What is exported is what was measured."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from specctl.analysis.choose import Choice
from specctl.api import export as exporting
from specctl.engine import inherited
from specctl.record.folder import RunFolder
from specctl.runner.export.measured import replicas_needed
from specctl.runner.runs.results import read_run
from tests.sharing.helpers import IMAGE, load, meaning

TEMPLATE = "{{ messages }} it's $HOME \\n %s\r\n\n"


@pytest.fixture
def stored_run(desk):
    folder = shutil.copytree(Path(__file__).parents[1] / "formats/run-1", desk / "run")
    (folder / "results.json").unlink()
    return folder


def test_the_variables_and_files_of_a_run_stand_alone(cli, scripted, monkeypatch, home, desk):
    shell = {"VLLM_ROCM_USE_AITER": "1", "ODD": "2", "LD_LIBRARY_PATH": "/absent"}
    shell["OPENBLAS_NUM_THREADS"] = "3"
    not_needed = {"CUDA_VERSION": "1", "ROCM_PATH": "/opt", "NCCL_SOCKET_IFNAME": "eth0"}
    for name, value in (shell | not_needed).items():
        monkeypatch.setenv(name, value)
    (scripted.folder / "t.jinja").write_bytes(TEMPLATE.encode())
    keys = {"env": {"ODD": "${ODD}"}, "serve": {"chat_template": "./t.jinja"}}
    assert cli("apply", scripted(method="none", n=None, **keys)).status == 0

    def exported(*options):
        done = cli("export", "latest", "--candidate", "none", *options)
        assert done.status == 0 and str(home) not in done.out, done.err
        return done.out

    script = exported().replace(str(scripted.folder / "vllm"), "vllm")
    flags, env = meaning(script)
    assert shell.items() <= env.items() and not set(env) & set(not_needed)
    subprocess.run(["sh", "-c", f"vllm() {{ :; }}\n{script}"], check=True)
    assert (desk / flags["chat-template"][0]).read_bytes() == TEMPLATE.encode()

    docker = exported("--format", "docker", "--image", IMAGE)
    assert "-e VLLM_ROCM_USE_AITER=1" in docker and "LD_LIBRARY_PATH" not in docker
    assert "OPENBLAS_NUM_THREADS=" not in docker and "CPU: " in docker
    assert '-v "$PWD"/vllm-files/' in docker
    (config,) = load(exported("--format", "compose", "--image", IMAGE))["configs"].values()
    assert config == {"content": TEMPLATE.replace("$", "$$")}
    *_, files = YAML(typ="safe").load_all(exported("--format", "k8s", "--image", IMAGE))
    assert list(files["data"].values()) == [TEMPLATE]

    next(home.glob("runs/*/files/*")).write_text("not what was measured")
    assert "First copy ./t.jinja to" in exported() and "not what was" not in exported()


def test_an_apptainer_variable_has_its_name_inside_the_image():
    recorded = {"APPTAINERENV_VLLM_A": "1", "APPTAINER_BIND": "/data", "VLLM_B": "1"}
    assert inherited.inside_apptainer(recorded) == {"VLLM_A": "1"}


def test_an_unfinished_run_has_no_winner(cli, stored_run):
    info = json.loads((stored_run / "run.json").read_text()) | {"status": "running", "ended": None}
    (stored_run / "run.json").write_text(json.dumps(info))

    done = cli("export", stored_run)
    assert (done.status, done.out) == (1, "") and "not finished" in done.err
    assert "The run is not finished" in cli("export", stored_run, "--candidate", "baseline").out


def test_the_export_has_the_replicas_that_the_run_counted(cli, stored_run, monkeypatch):
    run = read_run(RunFolder(stored_run))
    result = run.results[0]
    assert replicas_needed(result.setting, run.results) is None
    result.setting.serve["tensor_parallel_size"] = 2
    both = [result.model_copy(update={"gpus_needed": gpus}) for gpus in (4, 8)]
    assert replicas_needed(result.setting, both) == 4

    run = read_run(RunFolder(stored_run))
    counted = [result.model_copy(update={"gpus_needed": 8}) for result in run.results]
    run = run.model_copy(update={"results": counted})
    monkeypatch.setattr(exporting, "read_run", lambda folder: run)
    assert exporting.deployment(stored_run, (), Choice("baseline"), IMAGE, True).replicas == 8
    chosen = ("export", stored_run, "--candidate", "baseline", "--image", IMAGE, "--format")
    assert "\n  replicas: 8\n" in cli(*chosen, "k8s").out
    assert "needs 8 replicas" in cli(*chosen, "docker").out


def test_the_served_name_goes_from_the_import_to_the_export(cli, scripted):
    imported = load(cli("import", "vllm", "serve", "a/b", "--served-model-name", "chat", "old").out)
    assert cli("apply", scripted(n=2, serve=imported["serve"])).status == 0
    named = cli("export", "latest", "-n", 2).out

    assert "--served-model-name chat old" in named and "must name" not in named
    assert all("chat" not in boot["argv"] for boot in scripted.boots())
    assert cli("apply", scripted(n=2), "--json").json["boots"] == 0
    unnamed = cli("export", "latest", "-n", 2).out
    assert "Requests must name the model" in unnamed and "chat old" not in unnamed


@pytest.mark.parametrize("name", ["7", "1.10", "true", "null"])
def test_an_imported_served_name_stays_text(cli, name):
    imported = load(cli("import", "vllm", "serve", "a/b", "--served-model-name", name).out)

    assert imported["serve"] == {"served_model_name": name}
