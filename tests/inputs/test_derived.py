"""What the lock decides: token budget, model runner, default N."""

import json

import pytest

from tests.inputs.project import DFLASH, DSPARK, EAGLE3, TARGET, WITH_MTP, checkpoint_files, image

RUNNER = "VLLM_USE_V2_MODEL_RUNNER"
MIXED = {**DFLASH, "layer_types": ["sliding_attention", "full_attention"]}
SIX_LINES = """\
model: google/gemma-4-26B-A4B-it
draft: z-lab/gemma-4-26B-A4B-it-DFlash
method: dflash
n: [3, 7, 11, 15]
image: vllm/vllm-openai-rocm:v0.27.1
dataset: math500
waive: engine-too-old  # This image cannot start Gemma 4, but its token budget is the hard case.
"""


def test_the_six_line_recipe_plans_a_sweep_that_starts(project, cli, hub, shared, monkeypatch):
    monkeypatch.setenv("SPECCTL_DATASETS", str(shared / "datasets"))
    for name in ("google/gemma-4-26B-A4B-it", "z-lab/gemma-4-26B-A4B-it-DFlash"):
        config = json.loads((shared / "checkpoints" / name / "config.json").read_bytes())
        hub.push(name, checkpoint_files(config))
    outcome = cli("plan", project.write("six.yaml", SIX_LINES), "--json")
    baseline, *boots = outcome.json["boots"]
    assert outcome.status == 0
    assert (baseline["method"], baseline["env"][RUNNER]) == ("none", "1")
    assert [boot["n"] for boot in boots] == [3, 7, 11, 15]
    words = [word for word in baseline["argv"][3:] if word != "--jit-monitor-verbose"]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    for boot in boots:
        assert boot["argv"][:-1] == [*baseline["argv"], "--speculative-config"]
        assert boot["env"] == baseline["env"]
        assert json.loads(boot["argv"][-1])["num_speculative_tokens"] == boot["n"]
        # The rule of v0.27.1's VllmConfig._set_max_num_scheduled_tokens.
        assert int(flags["--max-num-batched-tokens"]) > (boot["n"] - 1) * int(
            flags["--max-num-seqs"]
        )


@pytest.mark.parametrize(
    ("keys", "sequences", "tokens"),
    [
        ({}, 256, 8192),
        ({"load": {"concurrency": 1}}, 128, 8192),
        ({"hardware": "MI300X"}, 256, None),
        ({"n": 63}, 256, 32768),
        ({"load": {"concurrency": [1, 512]}}, 512, 16384),
        ({"serve": {"max_num_seqs": 1024}}, 1024, 32768),
        ({"serve": {"max_num_batched_tokens": 2048}}, 73, 2048),
        ({"serve": {"enable_chunked_prefill": False, "max_model_len": 32768}}, 256, 32768),
        ({"image": image("0.32.0")}, 256, None),
        ({"image": "vllm/vllm-openai-rocm:nightly"}, 256, 8192),
        ({"draft": EAGLE3, "load": {"concurrency": 64}}, None, None),
        ({"draft": EAGLE3, "load": {"concurrency": 300}}, 300, None),
    ],
)
def test_the_budget_is_settled_once_for_the_sweep(project, keys, sequences, tokens):
    checked = project.check(project.recipe(**{"draft": DFLASH, "n": [3, 15], **keys}))
    lock = checked.resolved.lock
    assert (lock.serve.get("max_num_seqs"), lock.serve.get("max_num_batched_tokens")) == (
        sequences,
        tokens,
    )
    assert "token-budget" not in [found.code for found in checked.findings]
    derived = {entry.key for entry in lock.pins.derived if entry.why}
    assert derived == {f"serve.{flag}" for flag in lock.serve if flag not in keys.get("serve", {})}


@pytest.mark.parametrize(
    ("keys", "version", "runner"),
    [
        ({"draft": DSPARK}, "0.27.1", "1"),
        ({"draft": DSPARK}, "0.35.0", None),
        ({"draft": DSPARK, "env": {RUNNER: 1}}, "0.27.1", None),
        ({"draft": MIXED}, "0.27.1", "1"),
        ({"draft": MIXED}, "0.24.0", None),
        ({"draft": MIXED}, "0.23.0", "0"),
        ({"draft": DFLASH}, "0.27.1", None),
        ({"draft": EAGLE3}, "0.27.1", None),
        ({"draft": EAGLE3, "speculative": {"parallel_drafting": True}}, "0.27.1", "0"),
        ({"method": "ngram"}, "0.27.1", "0"),
    ],
)
def test_a_forced_runner_is_written_out_for_the_baseline_too(project, keys, version, runner):
    assert project.lock(**keys, image=image(version)).candidates[0].env.get(RUNNER) == runner


def test_each_runner_gets_a_baseline_and_equal_ones_are_shared(project, cli):
    drafts = {"a": EAGLE3, "b": DFLASH, "c": DSPARK}
    candidates = [{"draft": project.checkpoint(*draft), "n": 3} for draft in drafts.items()]
    boots = cli("plan", project.recipe(candidates=candidates), "--json").json["boots"]
    assert [(boot["method"], boot["env"].get(RUNNER)) for boot in boots] == [
        ("none", None),
        ("eagle3", None),
        ("dflash", None),
        ("none", "1"),
        ("dspark", "1"),
    ]


@pytest.mark.parametrize(
    ("keys", "method", "ns"),
    [
        ({"draft": DFLASH}, "dflash", [3, 7, 11, 15]),
        ({"draft": {**DFLASH, "block_size": 10}}, "dflash", [3, 7, 9]),
        ({"model": WITH_MTP}, "mtp", [1, 2, 3, 4, 5]),
        ({"model": {**TARGET, "num_nextn_predict_layers": 2}}, "mtp", [1, 2, 4]),
        ({"model": {**TARGET, "dspark_block_size": 5}}, "dspark", [5]),
    ],
)
def test_method_and_n_default_to_what_suits_the_checkpoint(project, keys, method, ns):
    [candidate] = project.lock(**keys).candidates
    assert (candidate.method, candidate.n) == (method, ns)


def test_the_cpu_engine_and_suffix_get_their_defaults(project):
    lock = project.lock(method="suffix", image=None, engine="cpu", serve={"dtype": "bfloat16"})
    assert lock.serve == {"dtype": "bfloat16", "enforce_eager": True}
    assert lock.candidates[0].speculative == {"suffix_decoding_max_cached_requests": 0}


@pytest.mark.parametrize(("version", "ns"), [("0.27.1", [6]), ("0.29.0", [3]), ("0.31.0", [3, 5])])
def test_the_default_n_of_a_built_in_dspark_drafter_is_legal(project, version, ns):
    model = {**TARGET, "model_type": "deepseek_v4", "num_nextn_predict_layers": 3}
    lock = project.lock(model={**model, "dspark_block_size": 5}, image=image(version))
    assert lock.candidates[0].n == ns
