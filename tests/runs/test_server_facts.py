"""Compile caches by N, and what is read from each release's log."""

import json
import os
from dataclasses import replace

import pytest

from specctl.engine.compile_cache import cache_folder
from specctl.engine.launch import Engine, Launch, container_env, container_mounts
from specctl.engine.logs import compiled_kernels, read_back
from specctl.experiment.setting import Setting, Weights
from tests.scripted.rig import CONFIG
from tests.support import codes

PLAIN = {"architectures": ["DFlashDraftModel"]}


@pytest.mark.parametrize(
    ("method", "config", "folder"),
    [
        ("dflash", {"architectures": ["DFlash2DraftModel"]}, "specctl-n7"),
        ("dflash", {"architectures": ["LiLiCorrDraftModel"]}, "specctl-n7"),
        ("dflash", {**PLAIN, "speculators_model_type": "dflash2"}, "specctl-n7"),
        ("dflash", [], "specctl-n7"),
        ("dflash", PLAIN, None),
        ("eagle3", {}, None),
    ],
)
def test_only_a_draft_that_may_compile_n_in_gets_its_own_cache(tmp_path, method, config, folder):
    (tmp_path / "config.json").write_text(json.dumps(config))
    setting = Setting(candidate="c", method=method, n=7, target=Weights(name="t", pin="t"))

    assert cache_folder(setting, tmp_path) == folder


def test_an_installed_engine_gets_it_within_the_users_cache(cli, scripted, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/fast/vllm")
    config = {**CONFIG, "architectures": ["DFlash2DraftModel"]}
    (scripted.folder / "draft" / "config.json").write_text(json.dumps(config))
    run = cli("apply", scripted(method="dflash", draft="./draft", n=[3, 7]), "--json").json

    roots = [boot["env"]["VLLM_CACHE_ROOT"] for boot in scripted.boots()]
    assert roots == ["/fast/vllm", "/fast/vllm/specctl-n3", "/fast/vllm/specctl-n7"]
    assert not any("VLLM_CACHE_ROOT" in result["setting"]["env"] for result in run["results"])


def test_a_cache_of_one_n_shares_what_vllm_knows_of_model_classes(
    cli, scripted, monkeypatch, tmp_path
):
    scripted.as_processes = True  # The supervisor makes the link.
    (known := tmp_path / "vllm" / "modelinfos").mkdir(parents=True)
    (known / "Qwen3.json").write_text("{}")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(known.parent))
    config = {**CONFIG, "architectures": ["DFlash2DraftModel"]}
    (scripted.folder / "draft" / "config.json").write_text(json.dumps(config))
    cli("apply", scripted(method="dflash", draft="./draft", n=3))

    own = known.parent / "specctl-n3"
    assert [file.name for file in own.iterdir()] == ["modelinfos"]
    assert (own / "modelinfos" / "Qwen3.json").samefile(known / "Qwen3.json")


@pytest.mark.parametrize(
    ("env", "folder"),
    [
        ({"VLLM_CACHE_ROOT": "/fast/vllm"}, "/fast/vllm/specctl-kernels"),
        ({"XDG_CACHE_HOME": "/fast"}, "/fast/vllm/specctl-kernels"),
        ({"TRITON_CACHE_DIR": "/mine"}, "/mine"),
    ],
)
def test_the_boots_of_an_installed_engine_share_their_kernels(
    cli, scripted, monkeypatch, env, folder
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    config = {**CONFIG, "architectures": ["DFlash2DraftModel"]}
    (scripted.folder / "draft" / "config.json").write_text(json.dumps(config))
    cli("apply", scripted(method="dflash", draft="./draft", n=3))

    assert [boot["env"]["TRITON_CACHE_DIR"] for boot in scripted.boots()] == [folder] * 2


def test_a_container_gets_it_within_its_mounted_cache(tmp_path):
    shared = Launch(Engine(kind="docker", location="image"), [], {}, {}, tmp_path, [])
    own = replace(shared, cache_folder="specctl-n7")

    assert container_env(shared)["VLLM_CACHE_ROOT"] == "/specctl/cache/vllm"
    assert container_env(own)["VLLM_CACHE_ROOT"] == "/specctl/cache/vllm/specctl-n7"


def test_an_image_file_that_is_built_again_gets_a_new_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SPECCTL_CACHE", str(tmp_path))
    (file := tmp_path / "vllm.sif").touch()
    launch = Launch(Engine(kind="apptainer", location=str(file)), [], {}, {}, tmp_path, [])
    first, again = container_mounts(launch), container_mounts(launch)
    os.utime(file, (1, 1))

    assert first == again != container_mounts(launch)


@pytest.mark.parametrize(
    ("version", "line", "argv", "runner", "is_async"),
    [
        ("0.26.0", "Asynchronous scheduling is enabled.", [], "V1", True),
        ("0.26.0", "Asynchronous scheduling is disabled.", [], "V1", False),
        ("0.27.1", "Using V2 Model Runner", [], "V2", True),
        ("0.27.1", "", ["--no-async-scheduling"], "V1", False),
        (
            "0.28.0",
            "Async scheduling not supported with ngram and will be disabled.",
            [],
            "V1",
            False,
        ),
        ("0.33.0", "Async scheduling is disabled because the V1 model runner", [], "V1", False),
        ("0.34.0", "", [], "V2", True),
        ("0.35.1rc1.dev7+gabc", "", [], "V2", True),
    ],
)
def test_what_the_log_leaves_out_follows_from_the_version(version, line, argv, runner, is_async):
    log = f"{line}\nInitializing a V1 LLM engine (v{version}) with config: a=1, device_config=cuda"
    found = read_back(log, argv=argv)

    assert (found.runner, found.async_scheduling) == (runner, is_async)


def test_a_compiled_kernel_is_found_in_every_wording():
    log = (
        "Triton kernel JIT compilation during inference: a.b. This causes a latency spike\n"
        "Triton autotune/warmup candidate JIT compilation during inference: c (key=1).\n"
        "FlyDSL JIT compilation during inference: <unknown>. This causes a latency spike\n"
        "Kernel JIT monitor activated: compilations during inference will be logged.\n"
    )

    assert compiled_kernels(log) == ["a.b", "c", "<unknown>"]


@pytest.mark.parametrize(
    ("script", "load", "has_seeds", "is_noted"),
    [
        ({}, {"survey": False}, True, True),
        ({}, {"survey": True}, False, False),
        ({}, {"survey": True, "concurrency": None, "rate": 200}, False, False),
        ({"log": "Using V2 Model Runner"}, {"survey": True}, True, False),
        ({"version": "0.34.0"}, {"survey": False}, True, False),
    ],
)
def test_where_seeds_slow_sampling_only_the_old_method_times_with_them(
    cli, scripted, script, load, has_seeds, is_noted
):
    scripted.script(**script)
    recipe = scripted(method="none", n=None, load={"temperature": [0, 1], "max_tokens": 19, **load})
    results = cli("apply", recipe, "--json").json["results"]
    timed = [one for one in scripted.requests() if one["temperature"] and one["max_tokens"] == 19]

    assert {"seed" in one for one in timed} == {has_seeds}
    assert ["seeded-sampling" in codes(result) for result in results] == [False, is_noted]
