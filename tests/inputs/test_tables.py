"""The checks that rest on the tables read from vLLM's source."""

import pytest

from specctl.methods.flags import flag_name, to_arguments
from tests.inputs.project import DFLASH, EAGLE3, TARGET, image, only, problems

NGRAM = {"method": "ngram", "n": 3}
SYNTHETIC = {"rejection_sample_method": "synthetic"}
NEW_DRAFT = {**DFLASH, "architectures": ["DFlashLagunaForCausalLM"]}
TRITON = {"attention_backend": "TRITON_ATTN"}


def serve(**flags):
    return {"serve": flags}


def speculative(**keys):
    return {"speculative": keys}


def on(version):
    return {"image": image(version)}


# The code, the key on the finding's line, words of its fix, the fault, and that fix carried out.
# fmt: off
FAULTS = [
    ("unknown-flag", "disable_log_requests", "Remove it",
     serve(disable_log_requests=True), serve()),
    ("unknown-flag", "disable_prefix_caching", "`enable_prefix_caching: false`",
     serve(disable_prefix_caching=True), serve(enable_prefix_caching=False)),
    ("unknown-flag", "enable_sliding_window", "`disable_sliding_window: false`",
     serve(enable_sliding_window=True), serve(disable_sliding_window=False)),
    ("unknown-flag", "disable_chunked_prefil", "Remove it",
     serve(disable_chunked_prefil=True), serve()),
    ("unknown-flag", "max_num", "max_num_seqs", serve(max_num=8), serve(max_num_seqs=8)),
    ("unknown-flag", "log_level", "vLLM 0.31.0", serve(log_level="INFO"), on("0.31.0")),
    ("invalid-value", "dtype", "bfloat16", serve(dtype="bf16"), serve(dtype="bfloat16")),
    ("invalid-value", "kv_cache_dtype", "Write `fp8`",
     serve(kv_cache_dtype="FP8"), serve(kv_cache_dtype="fp8")),
    ("invalid-value", "max_num_seqs", "whole number, at least 1",
     serve(max_num_seqs="1k"), serve(max_num_seqs=1000)),
    ("invalid-value", "enforce_eager", "true or false",
     serve(enforce_eager=1), serve(enforce_eager=True)),
    ("invalid-value", "compilation_config", "`cudagraph_mode`",
     {"serve": {"compilation_config.cuda_graph_mode": "PIECEWISE"}},
     {"serve": {"compilation_config.cudagraph_mode": "PIECEWISE"}}),
    ("invalid-value", "structured_outputs_config", "xgrammar",
     serve(structured_outputs_config={"backend": "regex"}),
     serve(structured_outputs_config={"backend": "xgrammar"})),
    ("flag-conflict", "dspark_draft_topk", "Remove",
     {"method": "eagle3", "draft": EAGLE3, **on("0.32.0"), **speculative(dspark_draft_topk=8)},
     speculative()),
    ("invalid-value", "attention_backend", "`TRITON_ATTN`",
     serve(attention_backend="TRITON_ATN"), serve(**TRITON)),
    ("invalid-value", "draft_sample_method", "greedy, probabilistic",
     speculative(draft_sample_method="argmax"), speculative(draft_sample_method="probabilistic")),
    ("unknown-variable", "VLLM_ATTENTION_BACKEND", "`serve: {attention_backend: TRITON_ATTN}`",
     {"env": {"VLLM_ATTENTION_BACKEND": "TRITON_ATTN"}}, {"env": {}, **serve(**TRITON)}),
    ("unknown-variable", "VLLM_ROCM_USE_AITTER", "`VLLM_ROCM_USE_AITER`",
     {"env": {"VLLM_ROCM_USE_AITTER": "0"}}, {"env": {"VLLM_ROCM_USE_AITER": "0"}}),
    ("flag-conflict", "async_scheduling", "Remove", serve(async_scheduling=True), serve()),
    ("flag-conflict", "async_scheduling", "Remove",
     {"method": "suffix", **on("0.33.0"), **serve(async_scheduling=True)}, serve()),
    ("flag-conflict", "enable_auto_tool_choice", "`tool_call_parser`",
     serve(enable_auto_tool_choice=True),
     serve(enable_auto_tool_choice=True, tool_call_parser="hermes")),
    ("flag-conflict", "attention_backend", "Keep one",
     serve(**TRITON, attention_config={"backend": "TRITON_ATTN"}), serve(**TRITON)),
    ("flag-conflict", "max_model_len", "8192",
     serve(max_model_len=8193), serve(max_model_len=8192)),
    ("flag-conflict", "max_num_batched_tokens", "4096",
     serve(enable_chunked_prefill=False, max_model_len=4096, max_num_batched_tokens=2048),
     serve(enable_chunked_prefill=False, max_model_len=4096, max_num_batched_tokens=4096)),
    ("flag-conflict", "long_prefill_token_threshold", "8192",
     serve(long_prefill_token_threshold=9000), serve(long_prefill_token_threshold=8192)),
    ("flag-conflict", "max_model_len", "Remove",
     {"method": "eagle3", "draft": EAGLE3, **speculative(max_model_len=9000)}, speculative()),
    ("flag-conflict", "dtype", "bfloat16",
     {"model": {**TARGET, "model_type": "gemma2"}, **serve(dtype="half")}, serve(dtype="bfloat16")),
    ("flag-conflict", "enable_expert_parallel", "Remove",
     serve(enable_expert_parallel=True), serve()),
    ("flag-conflict", "decode_context_parallel_size", "16 GPUs",
     serve(tensor_parallel_size=8, decode_context_parallel_size=2),
     serve(tensor_parallel_size=16, decode_context_parallel_size=2)),
    ("flag-conflict", "use_heterogeneous_vocab", "Remove",
     speculative(use_heterogeneous_vocab=True), speculative()),
    ("flag-conflict", "suffix_decoding_min_token_prob", "0 to 1",
     {"method": "suffix", **speculative(suffix_decoding_min_token_prob=10)},
     speculative(suffix_decoding_min_token_prob=1)),
    ("flag-conflict", "synthetic_acceptance_length", "1 to 4",
     speculative(**SYNTHETIC, synthetic_acceptance_length=5),
     speculative(**SYNTHETIC, synthetic_acceptance_length=4)),
    ("flag-conflict", "synthetic_acceptance_rates", "`synthetic_acceptance_length`",
     speculative(**SYNTHETIC, synthetic_acceptance_rates=[0.5]),
     speculative(**SYNTHETIC, synthetic_acceptance_length=2)),
    ("engine-too-old", "image", "vLLM 0.25.1",
     {"method": "dflash", "draft": NEW_DRAFT, **on("0.24.0")}, on("0.25.1")),
    ("engine-too-old", "image", "vLLM 0.30.0",
     {"model": {**TARGET, "architectures": ["NanbeigeForCausalLM"]}}, on("0.30.0")),
]
# fmt: on


@pytest.mark.parametrize(("code", "key", "words", "fault", "mended"), FAULTS)
def test_a_fault_is_found_at_its_line_and_its_fix_validates(
    project, code, key, words, fault, mended
):
    found = only(project.findings(**NGRAM | fault), code)
    assert key in found.excerpt
    assert words in found.fix

    left = problems(project.findings(**NGRAM | fault | mended))
    assert set(left) <= {"unfaithful-sampler"}


@pytest.mark.parametrize(
    "keys",
    [
        serve(max_model_len="auto", moe_backend="TRITON", quantization="a_plugin_s_own"),
        serve(max_num_batched_tokens="8K", kv_cache_memory_bytes="1.5g", grpc=False),
        serve(max_model_len=16384) | {"env": {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}},
        serve(max_model_len=16384, hf_overrides={"max_position_embeddings": 16384}),
        serve(max_model_len=16384)
        | {"model": {**TARGET, "rope_scaling": {"rope_type": "linear", "factor": 2}}},
        serve(enable_expert_parallel=True) | {"model": {**TARGET, "num_local_experts": 8}},
        serve(async_scheduling=True) | on("0.34.0"),
        serve(async_scheduling=False) | speculative(draft_sample_method="greedy"),
        {"env": {"VLLM_LOGGING_LEVEL": "DEBUG", "MY_OWN": "1"}},
    ],
)
def test_what_vllm_takes_is_not_refused(project, keys):
    assert problems(project.findings(**NGRAM | keys)) == []


def test_a_later_release_is_never_blocked(project):
    flags = serve(dtype="float4", attention_backend="NOVEL", max_model_len=9000)
    findings = project.findings(**NGRAM, **flags, **on("0.99.0"), env={"VLLM_NOVEL": "1"})
    assert {found.severity for found in findings} <= {"warning", "note"}
    assert "unknown-variable" not in problems(findings)


@pytest.mark.parametrize("name", [[], True, "", {"a": 1}, ["chat", None]])
def test_a_served_name_is_text(project, name):
    found = project.findings(**NGRAM, serve={"served_model_name": name})

    assert problems(found) == ["invalid-value"]


def test_the_start_of_a_flag_is_the_whole_flag(project):
    flags = {"tensor-parallel": 2, "--gpu-memory-util": 0.8, "no-enable-prefix": True, "-asc": 1}
    assert project.lock(**NGRAM, serve=flags, load={"concurrency": 1}).serve == {
        "tensor_parallel_size": 2,
        "gpu_memory_utilization": 0.8,
        "enable_prefix_caching": False,
        "api_server_count": 1,
    }
    assert problems(project.findings(**NGRAM, serve={"tensor-par": 3})) == ["heads-not-divisible"]
    assert problems(project.findings(**NGRAM, serve={"ssl-keyf": "x"})) == ["misplaced-key"]
    assert [flag_name(word) for word in ("tokenizer", "n", "-n")] == ["tokenizer", "n", "nnodes"]
    assert to_arguments({"grpc": False, "enforce_eager": False}) == ["--no-enforce-eager"]
