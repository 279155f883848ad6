"""What vLLM is foreseen to choose, what is refused, and what the lock names instead."""

import pytest

from specctl.lock.resolved import server_of
from tests.inputs.project import (
    ASSISTANT,
    DFLASH,
    DSPARK,
    EAGLE3,
    TARGET,
    WITH_MTP,
    image,
    only,
    problems,
)
from tests.inputs.servers import (
    GEMMA,
    HYBRID,
    K3_DSPARK,
    MIXED,
    MLA,
    MOE,
    SCHEDULE,
    SHUFFLE,
    SLIDING,
    SPARSE,
    V1,
    V2,
    WITH_AITER,
    backends,
    cuda,
    schedule,
)

ROCM, TRITON, AITER = "ROCM_ATTN", "TRITON_ATTN", "ROCM_AITER_FA"
UNIFIED = "ROCM_AITER_UNIFIED_ATTN"
SINKS = {**GEMMA, "model_type": "gpt_oss", "head_dim": 64, "global_head_dim": None}
CAUSAL = {**DFLASH, "dflash_config": {**DFLASH["dflash_config"], "causal": True}}
SPECULATORS = {**SLIDING, "speculators_config": {"algorithm": "dflash"}}
DS_MLA = {"model": SPARSE, **WITH_AITER, "serve": {"kv_cache_dtype": "fp8_ds_mla"}}
DCP = {"model": MLA, "serve": {"tp": 8, "dcp": 8}}
LONG = {"model": WITH_MTP, "load": {"max_tokens": 9000}}
YARN = {"hf_overrides": {"rope_parameters": {"rope_type": "yarn", "factor": 4}}}
CROWDED = {"draft": DFLASH, "n": [3, 15], "load": {"concurrency": [1, 40]}}

# fmt: off
CHOICES = [
    ("0.24.0", {"draft": EAGLE3}, ("V2", ROCM, ROCM)),
    ("0.28.0", {"model": MOE, "draft": EAGLE3}, ("V1", ROCM, ROCM)),
    ("0.29.0", {"model": MOE, "draft": EAGLE3}, ("V2", ROCM, ROCM)),
    ("0.28.0", {"model": HYBRID}, ("V1", ROCM, ROCM)),
    ("0.34.0", {"method": "ngram", **V1}, ("V2", ROCM, None)),
    ("0.27.1", {"draft": EAGLE3, **backends(TRITON), **V1}, ("V1", TRITON, ROCM)),
    ("0.29.0", {"draft": EAGLE3, **backends(TRITON, AITER)}, ("V2", TRITON, TRITON)),
    ("0.30.0", {"draft": EAGLE3, **backends(TRITON, AITER)}, ("V2", TRITON, AITER)),
    ("0.27.1", {"draft": DSPARK, **backends(TRITON)}, ("V2", TRITON, ROCM)),
    ("0.28.0", {"draft": DSPARK, **backends(TRITON)}, ("V2", TRITON, TRITON)),
    ("0.29.0", {"model": GEMMA, "draft": MIXED}, ("V2", TRITON, ROCM)),
    ("0.26.0", {"model": GEMMA, "draft": ASSISTANT, **V1}, ("V1", TRITON, TRITON)),
    ("0.29.0", {"model": SINKS, "draft": DFLASH}, ("V2", UNIFIED, ROCM)),
    ("0.27.1", {"model": MLA, "draft": K3_DSPARK, "env": {"VLLM_ROCM_USE_AITER": 1}},
     ("V2", "ROCM_AITER_MLA", "TRITON_MLA")),
]

# The recipe, and the sections in which the lock names TRITON_ATTN.
DERIVED = [
    *((v, {"model": GEMMA, "draft": MIXED}, "serve speculative") for v in ("0.26.0", "0.28.0")),
    *((v, {"model": GEMMA, "draft": MIXED}, "") for v in ("0.24.0", "0.29.0", "0.99.0")),
    ("0.26.0", {"model": GEMMA, "draft": DSPARK}, "serve speculative"),
    ("0.28.0", {"model": GEMMA, "draft": DSPARK}, ""),
    ("0.26.0", {"model": GEMMA, "draft": DFLASH, **V1}, ""),
    ("0.26.0", {"model": GEMMA, "draft": EAGLE3}, ""),
    ("0.27.1", {"model": SINKS, "draft": MIXED, "network": True}, "serve speculative"),
    ("0.27.1", {"draft": MIXED}, ""),
    ("0.27.1", {"draft": MIXED, **backends(draft=TRITON)}, "serve"),
    ("0.27.1", {"draft": MIXED, **backends(AITER)}, "speculative"),
    ("0.27.1", {"draft": DFLASH, **backends(draft=TRITON)}, ""),
    ("0.27.1", {"model": HYBRID, **V2}, "serve"),
    ("0.27.1", {"model": HYBRID, "method": "none", **V2}, "serve"),
    ("0.27.1", {"model": HYBRID, "draft": DSPARK}, "serve speculative"),
    ("0.27.1", {"model": {**MLA, "linear_attn_config": {"head_dim": 128}}, "draft": DSPARK},
     "speculative"),
    ("0.27.1", {"model": HYBRID, "draft": DFLASH}, ""),
    *((v, {"model": HYBRID, "draft": MIXED}, "") for v in ("0.26.0", "0.28.0")),
    ("0.27.1", {"model": HYBRID, "draft": MIXED, **cuda("0.27.1")}, ""),
]

# The recipe, and its errors and warnings.
VERDICTS = [
    ("0.26.0", {"model": GEMMA, "draft": MIXED, **backends(draft=ROCM)}, "error kv-layout"),
    ("0.28.0", {"draft": MIXED, **backends(ROCM, TRITON)}, "error kv-layout"),
    ("0.29.0", {"draft": MIXED, **backends(ROCM, TRITON)}, ""),
    ("0.27.1", {"draft": MIXED, **backends(draft=TRITON),
                "serve": {"attention_backend": ROCM, "disable_hybrid_kv_cache_manager": True}}, ""),
    ("0.27.1", {"model": HYBRID, "draft": DSPARK, **backends(TRITON, ROCM)}, "error kv-layout"),
    ("0.27.1", {"model": HYBRID, **backends(ROCM)}, ""),

    ("0.27.1", {"draft": EAGLE3, **backends(AITER), **SHUFFLE}, "error kv-layout"),
    ("0.35.0", {"method": "ngram", **backends(AITER), **SHUFFLE}, "error kv-layout"),
    ("0.31.0", {"draft": EAGLE3, **backends(AITER), **SHUFFLE}, "warning kv-layout"),
    ("0.27.1", {"method": "none", **backends(AITER), **SHUFFLE}, ""),
    ("0.27.1", {"draft": EAGLE3, **SHUFFLE}, ""),

    ("0.24.0", {"draft": CAUSAL, **backends(draft=UNIFIED), **V1}, ""),
    ("0.25.1", {"draft": SLIDING, **backends(draft=UNIFIED)}, "error backend-unsupported"),
    ("0.29.0", {"draft": SLIDING, **backends(draft=UNIFIED)}, ""),
    ("0.29.0", {"draft": MIXED, **backends(draft=UNIFIED)}, "error backend-unsupported"),
    ("0.27.1", {"draft": {**DFLASH, "is_causal": True}, **backends(draft=UNIFIED)},
     "error backend-unsupported"),
    ("0.28.0", {"draft": {**DFLASH, "is_causal": True}, **backends(draft=UNIFIED)}, ""),
    ("0.29.0", {"draft": SPECULATORS, **backends(draft=UNIFIED)}, "error backend-unsupported"),
    ("0.29.0", {"draft": {**SPECULATORS, "sliding_window_non_causal": False},
                **backends(draft=UNIFIED)}, ""),
    ("0.99.0", {"draft": DFLASH, **backends(draft=UNIFIED)}, "warning backend-unsupported"),

    ("0.26.0", {"model": GEMMA, "draft": EAGLE3, **backends(AITER)}, "error backend-unsupported"),
    ("0.29.0", {"model": GEMMA, "method": "ngram", **backends(ROCM)}, "error backend-unsupported"),
    ("0.27.1", {"draft": {**DFLASH, "head_dim": 96}, **backends(draft=AITER)},
     "error backend-unsupported"),
    ("0.27.1", {"draft": {**EAGLE3, "head_dim": 96}, **backends(AITER)},
     "error backend-unsupported"),
    ("0.27.1", {"draft": {**EAGLE3, "head_dim": 96}, **backends(AITER), **V1}, ""),
    ("0.27.1", {"model": SINKS, "method": "ngram", "network": True, **backends(ROCM)},
     "error backend-unsupported"),
    ("0.27.1", {"draft": EAGLE3, **backends(draft="FLASH_ATTN")}, "warning no-effect"),
    ("0.27.1", {"model": MLA, "draft": K3_DSPARK, **backends(draft=TRITON)},
     "error backend-unsupported"),
    ("0.27.1", {"model": MLA, "draft": K3_DSPARK, **backends(draft="TRITON_MLA")}, ""),
    ("0.27.1", {"model": SPARSE, **WITH_AITER, "method": "ngram", **backends("TRITON_MLA")},
     "error backend-unsupported"),
    ("0.27.1", {"model": MLA, "draft": DSPARK, **backends("TRITON_MLA")}, ""),
    ("0.28.0", {"model": MLA, "draft": DSPARK, **backends("TRITON_MLA")},
     "error backend-unsupported"),

    ("0.27.1", {**DS_MLA, "draft": EAGLE3}, "error draft-kv-dtype"),
    ("0.27.1", {**DS_MLA, "draft": K3_DSPARK}, "error draft-kv-dtype"),
    ("0.27.1", {**DS_MLA, "draft": EAGLE3, "speculative": {"kv_cache_dtype": "fp8"}}, ""),
    ("0.27.1", {**DS_MLA, "model": {**SPARSE, "num_nextn_predict_layers": 1}}, ""),

    ("0.28.0", {**DCP, "draft": K3_DSPARK}, "error draft-parallelism"),
    ("0.28.0", {**DCP, "draft": DSPARK}, ""),
    ("0.27.1", {"draft": {**DFLASH, "num_attention_heads": 12}, "serve": {"tp": 8},
                "speculative": {"draft_tensor_parallel_size": 1}}, "error heads-not-divisible"),

    ("0.28.0", {"model": HYBRID, "draft": MIXED, "load": {"concurrency": 2}},
     "warning draft-backend-default"),
    ("0.28.0", {"model": HYBRID, "draft": MIXED, "load": {"concurrency": 1}}, ""),
    ("0.28.0", {"model": HYBRID, "draft": DFLASH, "load": {"concurrency": 2}}, ""),

    ("0.29.0", {"model": {**TARGET, "dspark_block_size": 5}, "n": 6}, "warning n-beyond-block"),
    ("0.29.0", {"model": {**TARGET, "dspark_block_size": 5}, "method": "ngram", "n": 6}, ""),
    ("0.27.1", {**LONG, "serve": {"hf_overrides.max_position_embeddings": 16384}},
     "warning draft-context"),
    ("0.34.0", {**LONG, "serve": YARN}, "warning draft-context"),
    ("0.35.0", {**LONG, "serve": YARN}, ""),
    ("0.27.1", {"model": WITH_MTP, "serve": YARN}, ""),

    *((v, {"draft": EAGLE3, **SCHEDULE}, "error schedule-unsupported")
      for v in ("0.25.1", "0.31.0")),
    *((v, {"draft": EAGLE3, **SCHEDULE}, "") for v in ("0.24.0", "0.32.0")),
    ("0.32.0", {"draft": EAGLE3, **schedule(2)}, "warning schedule-slowed"),
    ("0.32.0", {"draft": EAGLE3, **schedule(2), "serve": {"enforce_eager": True}}, ""),
    ("0.24.0", {"draft": EAGLE3, **SCHEDULE, **V2}, "error schedule-unsupported"),
    ("0.27.1", {"model": WITH_MTP, **schedule(2)}, "error schedule-unsupported"),
    ("0.27.1", {"model": HYBRID, **SCHEDULE}, ""),
    ("0.27.1", {"draft": EAGLE3, **schedule(3)}, ""),
    ("0.27.1", {"draft": EAGLE3, **SCHEDULE, "serve": {"enforce_eager": True}}, ""),
    ("0.27.1", {"draft": DFLASH, **schedule(0)}, ""),
    ("0.27.1", {"draft": DSPARK, **schedule(1)}, ""),
    ("0.27.1", {"draft": DSPARK, **schedule(0)}, "error schedule-unsupported"),

    *((v, {**CROWDED, "serve": {"max_cudagraph_capture_size": 512}}, "warning beyond-graphs")
      for v in ("0.24.0", "0.35.0")),
    ("0.27.1", {**CROWDED, "load": {"concurrency": 32}}, ""),
    ("0.27.1", {**CROWDED, "serve": {"enforce_eager": True}}, ""),
    ("0.27.1", {**CROWDED, "serve": {"data_parallel_size": 2}}, ""),
    ("0.27.1", {**CROWDED, "serve": {"cc": {"max_cudagraph_capture_size": 640}}}, ""),
    ("0.28.0", {**CROWDED, **cuda("0.28.0"), "hardware": "H200"}, ""),  # The lock raises it.
    ("0.28.0", {**CROWDED, **cuda("0.28.0"), "hardware": "B200"}, ""),
]
# fmt: on


@pytest.mark.parametrize(("version", "keys", "chosen"), CHOICES)
def test_runner_and_backends(project, version, keys, chosen):
    resolved = project.check(project.recipe(**keys, image=image(version))).resolved
    server = server_of(resolved.under(None), resolved.lock.candidates[0])
    assert (server.runner, server.backend("target"), server.backend("draft")) == chosen


@pytest.mark.parametrize(("version", "keys", "sections"), DERIVED)
def test_the_lock_names_a_backend_only_where_the_default_breaks(project, version, keys, sections):
    keys = {"image": image(version), "load": {"concurrency": 1}, **keys}
    checked = project.check(project.recipe(**keys))
    derived = {
        entry.key.split(".")[1]: entry.value
        for entry in checked.resolved.pins.derived
        if entry.key.endswith("attention_backend")
    }
    assert derived == dict.fromkeys(sections.split(), TRITON)
    assert problems(checked.findings) == []


@pytest.mark.parametrize(("version", "keys", "verdict"), VERDICTS)
def test_verdicts(project, version, keys, verdict):
    findings = project.findings(**{"image": image(version), **keys})
    assert ", ".join(f"{f.severity} {f.code}" for f in findings if f.severity != "note") == verdict


def test_the_baseline_gets_the_derived_backend(project, cli):
    boots = cli("plan", project.recipe(model=HYBRID, draft=DSPARK, n=7), "--json").json["boots"]
    named = [boot["argv"][boot["argv"].index("--attention-backend") + 1] for boot in boots]
    assert named == [TRITON, TRITON]
    assert f'"attention_backend":"{TRITON}"' in boots[1]["argv"][-1].replace(" ", "")


def test_a_bad_pair_is_refused_at_the_line_that_names_it(project):
    found = only(project.findings(draft=MIXED, **backends(ROCM, TRITON)), "kv-layout")
    assert found.excerpt == f"attention_backend: {ROCM}"
    assert f"the target's {ROCM} and the draft's {TRITON}" in found.message


@pytest.mark.parametrize(
    ("version", "keys", "tokens"),
    [
        ("0.27.1", {}, 16384),
        ("0.27.1", {"n": 3}, 8192),
        ("0.28.0", {"n": 3}, 16384),
        ("0.28.0", {"n": 3, "hardware": "MI210"}, 8192),
        ("0.28.0", {"n": 3, "hardware": "MI300X"}, None),
    ],
)
def test_the_lock_never_lowers_the_default_budget(project, version, keys, tokens):
    lock = project.lock(draft=DFLASH, load={"concurrency": 300}, image=image(version), **keys)
    assert lock.serve.get("max_num_batched_tokens") == tokens
