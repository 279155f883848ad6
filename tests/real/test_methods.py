"""Each draft method on real vLLM, with tiny generated checkpoints."""

import gzip
import shutil
from pathlib import Path

import pytest

from specctl.common import paths
from specctl.engine.environments import cpu_env
from specctl.engine.ready import cpu_executable
from tests import tiny
from tests.support import codes, require

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def assert_partly_accepted_and_lossless(result):
    assert result["status"] == "ok", result["findings"]
    assert 0.05 < result["acceptance_rate"] < 0.95
    assert len(result["per_position"]) == result["n"]
    assert result["mean_accepted_length"] == pytest.approx(1 + sum(result["per_position"]))
    assert result["fidelity"] == "identical"


@pytest.mark.engine
def test_eagle3_and_dflash_are_told_from_their_configs_and_share_a_baseline(
    cli, recipe, qwen3, tmp_path
):
    candidates = [
        {"draft": tiny.eagle3_draft(tmp_path / "named-dflash"), "n": 3},
        {"draft": tiny.dflash_draft(tmp_path / "named-eagle3"), "n": 7},
    ]
    path = recipe(model=qwen3, candidates=candidates, load={"concurrency": [1, 4]})
    run = cli("apply", path, "--profile", "--json").json

    assert run["boots"] == 3
    assert [result["method"] for result in run["results"]] == ["none", "eagle3", "dflash"] * 2
    for result in (result for result in run["results"] if result["n"]):
        assert_partly_accepted_and_lossless(result)
        assert not codes(result) & {"baseline-differs", "cache-hits", "method-differs"}
        traces = [Path(run["folder"], trace) for trace in result["traces"] if trace.endswith(".gz")]
        assert any(b"aten::" in gzip.decompress(trace.read_bytes()) for trace in traces)


@pytest.mark.engine
@pytest.mark.usefixtures("unasked")
def test_native_mtp(cli, recipe, tmp_path):
    run = cli("apply", recipe(model=tiny.mimo_target(tmp_path / "mimo"), n=2), "--json").json

    assert run["results"][1]["method"] == "mtp"
    assert_partly_accepted_and_lossless(run["results"][1])


@pytest.mark.engine
def test_gemma4_mtp(cli, recipe, tmp_path):
    target, draft = (
        tiny.gemma4_target(tmp_path / "gemma"),
        tiny.gemma4_assistant(tmp_path / "dflash"),
    )
    run = cli("apply", recipe(model=target, draft=draft, n=3), "--json").json

    assert run["results"][1]["method"] == "mtp"
    assert_partly_accepted_and_lossless(run["results"][1])


@pytest.mark.engine
def test_eagle_from_a_subfolder_and_suffix_share_a_baseline(cli, recipe, tmp_path):
    require(shutil.which("c++"), "building arctic-inference takes a C++ compiler")
    target = tiny.qwen3_target(tmp_path / "target")
    tiny.eagle_draft(target / "head")
    vllm = cpu_executable(offline=False)
    arctic = tiny.arctic_inference(paths.cache() / "arctic", vllm.with_name("python"))
    path = recipe(
        model=target,
        candidates=[{"speculative": {"subfolder": "head"}, "n": 3}, {"method": "suffix", "n": 8}],
        engine=vllm,
        serve={"enforce_eager": True, "dtype": "float32"},
        env=cpu_env({"enforce_eager": True}) | arctic | {"VLLM_USE_V2_MODEL_RUNNER": "0"},
        load={"max_tokens": 96},  # several laps of the cycle, for suffix to find
    )
    run = cli("apply", path, "--json").json

    assert run["boots"] == 3
    assert [result["method"] for result in run["results"]] == ["none", "eagle", "suffix"]
    for result in run["results"][1:]:
        assert_partly_accepted_and_lossless(result)
        assert not codes(result) & {"baseline-differs", "method-differs"}


@pytest.mark.dspark
def test_what_needs_the_v2_runner_under_the_triton_interpreter(cli, recipe, qwen3, tmp_path):
    lookup = {"prompt_lookup_min": 1, "prompt_lookup_max": 3}
    candidates = [
        {"draft": tiny.dspark_draft(tmp_path / "one"), "n": 7},
        {"draft": tiny.dflash2_draft(tmp_path / "two"), "n": 7},
        {"method": "ngram_gpu", "n": 4, "speculative": lookup},
    ]
    for candidate in candidates:
        on_cpu = cli("validate", recipe(model=qwen3, **candidate), "--json")
        assert "cpu-unsupported" in codes(on_cpu.json)

    shim = tiny.triton_shim(paths.cache() / "triton-shim")
    path = recipe(
        model=qwen3,
        candidates=candidates,
        engine=cpu_executable(offline=False),
        serve={"enforce_eager": True, "dtype": "float32"},
        env=cpu_env({"enforce_eager": True}) | shim | {"VLLM_USE_V2_MODEL_RUNNER": "1"},
        load={"prompts": 2, "warmup": 0, "max_tokens": 48},
    )
    run = cli("apply", path, "--json").json

    assert run["boots"] == 4
    assert [r["method"] for r in run["results"]] == ["none", "dspark", "dflash", "ngram_gpu"]
    for result in run["results"][1:]:
        assert_partly_accepted_and_lossless(result)
        assert not codes(result) & {"baseline-differs", "method-differs"}


@pytest.mark.engine
@pytest.mark.usefixtures("unasked")
def test_a_healthy_bfloat16_run_under_concurrency_does_not_fail(cli, recipe, tmp_path):
    # Short prompts: most CPUs emulate bfloat16, slowly.
    topics = ("rain", "a cat", "the sea", "trains", "winter", "bread", "the moon", "a clock")
    (tmp_path / "poems.txt").write_text("".join(f"Write a poem about {t}.\n" for t in topics))
    path = recipe(
        model=SMOL,
        method="ngram",
        n=4,
        speculative={"prompt_lookup_min": 1, "prompt_lookup_max": 3},
        serve={"dtype": "bfloat16"},
        dataset="./poems.txt",
        load={"prompts": 8, "concurrency": 8, "max_tokens": 32, "warmup": 0},
    )
    outcome = cli("apply", path, "--json")
    result = outcome.json["results"][1]

    assert outcome.status == 0
    assert result["fidelity"] in ("identical", "ties")


@pytest.mark.engine
@pytest.mark.usefixtures("unasked")
def test_real_boots_that_fail_give_their_root_causes(cli, recipe, qwen3, tmp_path):
    synthetic = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 3.9}
    draft = tiny.eagle3_draft(tmp_path / "draft")
    weights = tiny.eagle3_draft(tmp_path / "damaged") / "model.safetensors"
    weights.write_bytes(weights.read_bytes().replace(b"o_proj", b"x_proj", 1))
    candidates = [
        {"name": "lossy", "draft": draft, "n": 3, "speculative": synthetic},
        {
            "name": "refused",
            "draft": draft,
            "n": 3,
            "speculative": {"draft_tensor_parallel_size": 3},
        },
        {"name": "damaged", "draft": weights.parent, "n": [1, 2, 3, 4, 5]},
    ]
    waive = "draft-parallelism, engine-refused"
    path = recipe(model=qwen3, candidates=candidates, waive=waive, load={"scan": False})
    run = cli("apply", path, "--json").json
    baseline, lossy, refused, *damaged = run["results"]

    assert baseline["status"] == "ok"
    # This one passes its health check, and dies at its first request.
    assert lossy["findings"][0]["code"] == "boot-failed"
    assert "AssertionError: Synthetic acceptance" in lossy["findings"][0]["message"]
    assert "cannot be other value than 1" in refused["findings"][0]["message"]
    # A draft that cannot be loaded costs one boot, however many N it has.
    assert ([result["status"] for result in damaged], run["boots"]) == (["failed"] * 5, 4)
    for skipped in damaged[1:]:
        assert "does not depend on N" in skipped["findings"][0]["message"]
        assert "x_proj" in skipped["findings"][0]["message"]
