import json
import re
import shutil
import subprocess
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest
import requests
from ruamel.yaml import YAML

from benchmarks.servers import supervised_vllm
from specctl.analysis.choose import Choice
from specctl.analysis.tune import varying
from specctl.api.export import deployment
from specctl.common.errors import InputError
from specctl.common.text import printable
from specctl.engine.ready import cpu_executable
from specctl.methods.schedules import SCHEDULE_KEY
from specctl.render.exports import export
from tests import tiny
from tests.scripted.rig import CONFIG
from tests.sharing.helpers import (
    COMMIT,
    IMAGE,
    TOKEN,
    flags_of,
    meaning,
    set_speeds,
    through_shell,
    write_recipe,
)
from tests.support import free_port, require

AWKWARD = "a 'b' \"c\" $HOME $(id) `id` \\ #: \n\x7f\u2028😀"
PINNED = f"{IMAGE}@sha256:{'b' * 64}"
DRAFT = {"method": "eagle3", "model": "acme/draft", "num_speculative_tokens": 3}
FLAGS = {
    "": ["serve", "acme/small"],
    "revision": [COMMIT],
    "tensor-parallel-size": [2],
    "response-role": [AWKWARD],
    "max-cudagraph-capture-size": [1024],  # for 256 requests of 4 tokens
    "speculative-config": [{**DRAFT, "revision": "c" * 40}],
}


def exported(cli, *arguments):
    done = cli("export", *arguments, "--offline")
    assert done.status == 0, done.err
    return done.out


def speculation(cli, *arguments):
    """`--image` has any run's command start with `docker`."""
    flags, _ = meaning(exported(cli, *arguments, "--format", "docker", "--image", IMAGE))
    return flags.get("speculative-config", [None])[0]


def tool(name):
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


@pytest.fixture
def recipe():
    return write_recipe(
        "a.yaml",
        method="eagle3",
        draft=f"acme/draft@{'c' * 40}",
        engine=None,
        image=PINNED,
        serve={"tensor_parallel_size": 2, "response_role": AWKWARD},
        env={"NOTE": AWKWARD, "HF_TOKEN": TOKEN},
    )


@pytest.fixture(params=[IMAGE, "vllm/vllm-openai:v0.27.1", "vllm/vllm-openai-cpu:v0.27.1"])
def with_mounts(request, recipe, desk):
    (desk / "t.jinja").touch()
    return recipe, "--set", "serve.chat_template=./t.jinja", "--image", request.param


@pytest.mark.parametrize("form", ["shell", "docker", "compose", "k8s"])
def test_a_secret_is_named_but_not_written(cli, recipe, form):
    text = exported(cli, recipe, "--format", form)
    assert "HF_TOKEN" in text and TOKEN not in text


def test_shell(cli, recipe):
    assert meaning(exported(cli, recipe)) == (FLAGS, {"NOTE": AWKWARD})


def test_docker_and_back(cli, recipe):
    text = exported(cli, recipe, "--format", "docker")
    arguments, _ = through_shell(text)
    image = arguments.index(PINNED)
    assert {"/dev/kfd", "/dev/dri", "127.0.0.1:8000:8000", f"NOTE={AWKWARD}"} < set(
        arguments[:image]
    )
    assert flags_of(arguments[image + 1 :]) == FLAGS
    Path("again.yaml").write_text(cli("import", text).out)
    assert through_shell(exported(cli, "again.yaml", "--format", "docker"))[0] == arguments


def test_kubernetes(cli, recipe):
    workload, service = YAML(typ="safe").load_all(exported(cli, recipe, "--format", "k8s"))
    pod = workload["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert (container["image"], container["resources"]) == (PINNED, {"limits": {"amd.com/gpu": 2}})
    assert flags_of(["serve", *(word.replace("$$", "$") for word in container["args"])]) == FLAGS
    assert {"name": "NOTE", "value": AWKWARD.replace("$", "$$")} in container["env"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]


def test_kubernetes_passes_its_schema(cli, with_mounts):
    require(tool("kubernetes-validate"), "needs kubernetes-validate, from PyPI")
    command = [tool("kubernetes-validate"), "--strict", "k8s.yaml"]
    text = exported(cli, *with_mounts, "--format", "k8s")
    Path("k8s.yaml").write_text(text)
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("INFO")) == (0, 3), done.stdout + done.stderr
    if with_mounts[-1] == IMAGE:
        Path("k8s.yaml").write_text(text.replace("readOnly", "readonly"))
        assert subprocess.run(command, capture_output=True).returncode


def test_compose_reads_it_as_meant(cli, with_mounts, desk):
    command = [tool("docker-compose")] if tool("docker-compose") else ["docker", "compose"]
    is_there = shutil.which(command[0]) and not subprocess.call([*command, "version"])
    require(is_there, "needs `docker compose` or docker-compose")
    Path("compose.yaml").write_text(exported(cli, *with_mounts, "--format", "compose"))
    said = subprocess.check_output([*command, "config", "--format", "json"])
    (service,) = json.loads(said)["services"].values()
    # Compose prints its configuration with each literal $ doubled again.
    flags = flags_of(["serve", *(word.replace("$$", "$") for word in service["command"])])
    mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
    assert mounts[flags.pop("chat-template")[0]] == str(desk / "t.jinja")
    assert flags == FLAGS
    assert service["environment"]["NOTE"].replace("$$", "$") == AWKWARD
    assert ("/dev/kfd" in str(service)) == (with_mounts[-1] == IMAGE)


def test_a_recipe_with_several_settings_needs_a_choice(cli):
    done = cli("export", "dflash", "--offline")
    assert done.status == 2 and "dflash N=3, dflash N=7" in done.err
    assert speculation(cli, "qwen3-8b", "--candidate", "dspark", "-n", 7)["method"] == "dspark"
    assert speculation(cli, "qwen3-8b", "--candidate", "baseline") is None
    assert "--image" in cli("export", "quickstart", "-n", 2, "--format", "k8s", "--offline").err
    assert "Did you mean `dflash`?" in cli("export", "dflsh").err


def test_a_recipe_keeps_vllms_defaults_unless_it_would_not_start(cli):
    old = ("dflash", "--set", "model=Qwen/Qwen3-8B", "--set", f"image={IMAGE}")
    assert "max-num-seqs" not in meaning(exported(cli, "dflash", "-n", 7))[0]
    assert "max-num-seqs" in meaning(exported(cli, *old, "-n", 15))[0]
    assert meaning(exported(cli, "dspark", "-n", 7))[1] == {}
    assert speculation(cli, "suffix", "-n", 8) == {"method": "suffix", "num_speculative_tokens": 8}


@pytest.mark.parametrize("stated", [{}, {"suffix_decoding_max_cached_requests": 0}])
def test_a_lock_loses_only_the_keys_that_were_derived_for_measuring(cli, stated):
    recipe = write_recipe("a.yaml", method="suffix", speculative=stated, engine=None, image=PINNED)
    assert cli("lock", recipe, "--offline", "-o", "b.lock.yaml").status == 0
    config = speculation(cli, "b.lock.yaml")
    assert config == {"method": "suffix", "num_speculative_tokens": 3, **stated}


def test_a_run_exports_its_winner(cli, scripted, home):
    run = cli("apply", scripted(load={"concurrency": [1, 2]}), "--json").json
    folder = home / "runs" / run["id"]

    def winner(speeds, *choice):
        set_speeds(folder, speeds)
        return (speculation(cli, "latest", *choice) or {}).get("num_speculative_tokens")

    mixed = {(1, 2): 1.5, (1, 4): 2, (2, 2): 1.4, (2, 4): 1.2}
    assert winner(mixed) == 4
    assert "concurrency 1: 2.00x" in exported(cli, "latest")
    assert winner(mixed, "--concurrency", 2) == winner(mixed, "-n", 2) == 2
    assert winner({(1, 2): 2, (1, 4): 2.01}) == 2, "a tie goes to the smaller N"
    assert winner(dict.fromkeys(mixed, 0.5)) is None
    set_speeds(folder, {})
    assert cli("export", "latest").status == 1, "an undecided run has no winner"
    assert "no such workload" in cli("export", "latest", "--dataset", "gsm8k").err
    assert "ngram N=2" in cli("export", "latest", "-n", 9).err


def test_a_tuned_schedule_is_exported_when_it_wins(cli, scripted, home, monkeypatch):
    ranges = [[1, 1, 4], [2, 2, 2]]

    def schedule_setting(trials, **_):  # whatever this machine's timings say
        return next(t.setting for t in trials if t.setting.n == 4).derive(SCHEDULE_KEY, ranges)

    monkeypatch.setattr(varying, "schedule_setting", schedule_setting)
    run = cli("tune", scripted(load={"concurrency": [1, 2]}), "--json").json
    fixed = {(1, 2): 1.5, (1, 4): 2, (2, 2): 1.4, (2, 4): 1.2}
    set_speeds(home / "runs" / run["id"], {**fixed, (1, "schedule"): 2, (2, "schedule"): 1.4})
    assert speculation(cli, "latest")[SCHEDULE_KEY] == ranges
    set_speeds(home / "runs" / run["id"], fixed)
    assert SCHEDULE_KEY not in speculation(cli, "latest")


@pytest.mark.engine
def test_an_exported_command_serves_with_speculation(cli, real_engine, desk):
    cpu_executable(offline=False)
    tiny.qwen3_target(desk / "target")
    tiny.eagle3_draft(desk / "draft")
    keys = {"model": "./target", "draft": "./draft", "method": "eagle3"}
    script = exported(cli, write_recipe("a.yaml", serve={"max_model_len": 2048}, **keys))
    port = free_port()
    url, script = f"http://127.0.0.1:{port}", f"{script.rstrip()} --host 127.0.0.1 --port {port}"
    with supervised_vllm([shutil.which("sh"), "-c", script], port):
        chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 24}
        answer = requests.post(f"{url}/v1/chat/completions", json=chat | {"temperature": 0}).json()
        metrics = requests.get(f"{url}/metrics").text.splitlines()
    assert answer["usage"]["completion_tokens"] == 24
    (accepted,) = [m for m in metrics if m.startswith("vllm:spec_decode_num_accepted_tokens_total")]
    assert float(accepted.split()[-1]) > 0


def test_kubernetes_frees_the_gpus_first(cli, recipe):
    workload, _ = YAML(typ="safe").load_all(exported(cli, recipe, "--format", "k8s"))
    assert workload["spec"]["strategy"] == {"type": "Recreate"}


def test_a_manifest_for_a_cpu_image_says_nothing_of_gpus(cli, recipe):
    text = exported(cli, recipe, "--format", "k8s", "--image", "vllm/vllm-openai-cpu:v0.32.0")
    assert "gpu" not in text.lower() and "Recreate" not in text


def test_kubernetes_asks_for_nothing_that_the_baseline_level_forbids(cli, with_mounts, desk):
    (desk / "target").mkdir()
    (desk / "target/config.json").write_text(json.dumps(CONFIG))
    (desk / "t.jinja").write_text(AWKWARD)
    local = ("--set", "model=./target", "--set", "method=ngram", "--set", "draft=null")
    text = exported(cli, *with_mounts, *local, "--format", "k8s")
    workload, _, files = YAML(typ="safe").load_all(text)
    pod = workload["spec"]["template"]["spec"]
    kinds = {kind for volume in pod["volumes"] for kind in volume} - {"name"}
    assert kinds == {"emptyDir", "configMap", "persistentVolumeClaim"}
    assert not re.search("securityContext|host(Path|Port|IPC|PID|Network)", text)
    assert f"copy {desk}/target to the folder `target` of a volume claim" in text
    assert list(files["data"].values()) == [AWKWARD]


def test_a_file_with_a_secret_is_not_embedded(cli, with_mounts, desk):
    (desk / "t.jinja").write_text(f"before {TOKEN}")
    text = exported(cli, *with_mounts, "--format", "k8s")
    assert "before" not in text and "kubectl create secret generic vllm-file-" in text


@pytest.mark.parametrize("form", ["shell", "docker", "compose", "k8s"])
def test_nothing_drives_the_terminal(cli, form):
    note = "\x1b]0;title\x07 it's\r\x9b\u202e"
    path = write_recipe("a.yaml", env={"NOTE": note}, serve={"response_role": note})
    found = deployment(str(path), (), Choice(), IMAGE, offline=True)
    text = export(replace(found, remarks=[note]), form)
    assert printable(text) == text
    if form == "shell":
        flags, env = meaning(text)
        assert (flags["response-role"], env) == ([note], {"NOTE": note})


@pytest.mark.parametrize(
    ("form", "image", "is_kept"),
    [
        ("k8s", IMAGE, False),
        ("compose", "vllm/vllm-openai:v0.32.0", False),
        ("compose", IMAGE, True),  # The container sees all of /dev/dri.
        ("docker", IMAGE, True),
    ],
)
def test_gpu_numbers_are_left_out_where_the_platform_allots_devices(cli, form, image, is_kept):
    recipe = write_recipe("a.yaml", env={"CUDA_VISIBLE_DEVICES": "4,5"})
    text = exported(cli, recipe, "--format", form, "--image", image)
    assert ("4,5" in text, "machine: CUDA_VISIBLE_DEVICES." in text) == (is_kept, not is_kept)


def test_what_was_derived_for_the_cpu_stays_out_of_an_image(cli):
    text = exported(cli, write_recipe("a.yaml"), "--format", "docker", "--image", IMAGE)
    assert not {"dtype", "enforce-eager"} & set(meaning(text)[0])
    assert "# These keys are left out, as they suit another engine: dtype, enforce_eager." in text
    assert "--dtype float32" in exported(cli, "a.yaml")
    own = write_recipe("b.yaml", serve={"dtype": "float32"})
    assert "--dtype float32" in exported(cli, own, "--format", "docker", "--image", IMAGE)


def test_a_key_that_was_left_out_is_named(cli):
    text = exported(cli, write_recipe("a.yaml", serve={"api_key": "hunter2hunter2"}))
    assert "anyone can use this server" in text and "hunter2" not in text


def test_someone_elses_run_lists_what_it_asks_for(cli, scripted, home, desk):
    recipe = scripted(n=2, serve={"trust_remote_code": True, "api_key": "hunter2hunter2"})
    run = cli("apply", recipe, "--json").json
    own = exported(cli, "latest", "-n", 2)
    assert "asks to" not in own and "anyone can use this server" in own
    copy = shutil.copytree(home / "runs" / run["id"], desk / "copy")
    for file in copy.glob("boots/*/boot.json"):  # The lock does not show this one.
        boot = json.loads(file.read_text())
        boot["setting"]["env"]["PYTHONPATH"] = "/srv/code"
        file.write_text(json.dumps(boot))
    (copy / "results.json").unlink()
    text = exported(cli, "./copy", "-n", 2)
    assert f"from run {run['id']}, which asks to pass trust_remote_code: true." in text
    assert "asks to set the variable PYTHONPATH to /srv/code." in text


def test_a_variant_is_exported_with_its_own_image_and_flags():
    vary = [{"name": "old"}, {"name": "new", "image": PINNED, "serve": {"seed": 1}}]
    recipe = str(write_recipe("a.yaml", engine=None, image=IMAGE, vary=vary))

    def chosen(name):
        found = deployment(recipe, (), Choice(variant=name), None, offline=True)
        return found.image, found.setting.serve.get("seed")

    assert (chosen("old"), chosen("new")) == ((IMAGE, None), (PINNED, 1))
    for name in (None, "newer"):
        with pytest.raises(InputError) as refusal:
            chosen(name)
        assert "old, new" in refusal.value.fix


def test_a_runs_variant_is_exported_with_its_own_engine(cli, scripted):
    recipe = scripted(n=2)
    other = recipe.with_name("other-vllm")
    shutil.copy(recipe.with_name("vllm"), other)
    recipe = scripted(n=2, vary=[{"name": "old"}, {"name": "new", "engine": str(other)}])
    assert cli("apply", recipe).status == 0
    found = deployment("latest", (), Choice(variant="new", n=2), None, offline=True)
    assert found.executable == str(other)
