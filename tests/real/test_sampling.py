"""The test of the sampled distribution, on real vLLM. `pytest -s` prints each Z."""

from dataclasses import replace

import pytest
from safetensors.numpy import load_file, save_file

from specctl.common import paths
from specctl.engine.environments import cpu_env
from specctl.engine.ready import cpu_executable
from specctl.measure import sampling
from specctl.runner.boot import output_check
from specctl.runner.boot.output_check import OutputCheck
from tests import tiny
from tests.support import codes
from tests.tiny import cycle
from tests.tiny.mended_sampler import mended_sampler

HEALTHY, SPOILED = 1.0, 0.95


def unsure(tmp_path, narrower):
    """The tiny target with narrower logits, so that several words are likely."""
    folder = tiny.qwen3_target(tmp_path / "target")
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = head = tensors["lm_head.weight"] / narrower
    head[cycle.token_ids(), cycle.CONSTANT] = 25  # The rest of the vocabulary stays far below.
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@pytest.fixture
def prompts(tmp_path):
    words = cycle.SENTENCE.split()
    (tmp_path / "words.txt").write_text(
        "".join(" ".join(words[i : i + 6]) + "\n" for i in range(8))
    )
    return "./words.txt"


def show(result):
    quality = result["quality"]
    print(f"\n{result['candidate']} at {result['temperature']}: {quality}")
    return quality


@pytest.mark.engine
@pytest.mark.usefixtures("unasked")
def test_a_healthy_draft_passes_and_a_temperature_ten_percent_off_is_caught(
    cli, recipe, prompts, tmp_path, monkeypatch, capsys
):
    test_sampling, sample = OutputCheck.test_sampling, sampling._sample

    def colder(client, batch, deadline):
        changed = [(seed, replace(one, temperature=0.9 * one.temperature)) for seed, one in batch]
        return sample(client, changed, deadline)

    def spoil_one_trial(check, client):
        is_spoiled = check._boot.setting.n and check._workload.temperature == SPOILED
        monkeypatch.setattr(sampling, "_sample", colder if is_spoiled else sample)
        return test_sampling(check, client)

    monkeypatch.setattr(OutputCheck, "test_sampling", spoil_one_trial)
    monkeypatch.setattr(output_check, "_SECONDS", 1000)  # A busy machine must not cut it short.
    load = {"temperature": [HEALTHY, SPOILED], "max_tokens": 128, "repeats": 1, "concurrency": 1}
    path = recipe(
        model=unsure(tmp_path, 10),
        draft=tiny.eagle3_draft(tmp_path / "draft"),
        n=3,
        dataset=prompts,
        waive="cpu-sampling",
        engine=cpu_executable(offline=False),
        serve={"enforce_eager": True, "dtype": "float32"},
        env=cpu_env({"enforce_eager": True}) | mended_sampler(tmp_path / "plugin"),
        load=load | {"warmup": 0, "prompts": 2},
    )
    outcome = cli("apply", path, "--json")
    with capsys.disabled():
        _, healthy, _, spoiled = map(show, outcome.json["results"])

    assert (outcome.status, outcome.json["boots"]) == (1, 2)
    assert outcome.json["results"][1]["acceptance_rate"] > 0.05
    assert healthy["verdict"] == "same"
    assert spoiled["verdict"] == "worse"
    assert spoiled["sampling_z"] > 3.29


@pytest.mark.dspark
def test_synthetic_acceptance_is_caught_under_the_triton_interpreter(
    cli, recipe, prompts, tmp_path, monkeypatch, capsys
):
    """The CPU's own kernels refuse synthetic acceptance, at any temperature."""
    monkeypatch.setattr(sampling, "MOST_TOKENS", 1)  # one batch: the interpreter is slow
    monkeypatch.setattr(output_check, "_SECONDS", 1000)
    synthetic = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 3.9}
    shim = tiny.triton_shim(paths.cache() / "triton-shim")
    path = recipe(
        model=unsure(tmp_path, 6),
        draft=tiny.eagle3_draft(tmp_path / "draft"),
        n=3,
        speculative=synthetic,
        dataset=prompts,
        waive="cpu-sampling",
        engine=cpu_executable(offline=False),
        serve={"enforce_eager": True, "dtype": "float32"},
        env=cpu_env({"enforce_eager": True}) | shim | {"VLLM_USE_V2_MODEL_RUNNER": "0"},
        load={"prompts": 2, "warmup": 0, "max_tokens": 24, "repeats": 1, "temperature": HEALTHY},
    )
    outcome = cli("apply", path, "--json")
    with capsys.disabled():
        _, lossy = map(show, outcome.json["results"])

    assert outcome.status == 1
    assert lossy["verdict"] == "worse"
    assert lossy["sampling_z"] < -3.29
    assert "quality-worse" in codes(outcome.json["results"][1])
