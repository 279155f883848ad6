"""Seeded recipes for the CPU engine. Each value is one that somebody might write.

The lists come from vLLM's documentation and from common slips, and not from specctl's tables.
"""

import random

# Each key's usual values, then its doubtful ones. vLLM is the judge of both.
SERVE = {
    "max_model_len": ([512, 1024, 4096, "2k", "4K", "auto", -1], [4097, "8k", "1.5K", "long", 0]),
    "max_num_seqs": ([1, 4, 64, 256], [0, -2, 1.5, "1k", 4096, True]),
    "max_num_batched_tokens": ([1024, 2048, "8k", 16384], [0, 2, 16, "many", 512.5]),
    "dtype": (["auto", "float32", "bfloat16", "half", "float"], ["bf16", "fp16", "BFLOAT16", 16]),
    "kv_cache_dtype": (["auto", "fp8", "fp8_e4m3", "bfloat16"], ["int8", "fp16", "FP8"]),
    "gpu_memory_utilization": ([0.5, 0.9, 1], [0, 90, 1.2, "90%"]),
    "tensor_parallel_size": ([1, 2, 4], [0, 3, 8, "two"]),
    "pipeline_parallel_size": ([1, 2], [0, 3]),
    "data_parallel_size": ([1], [0, 2]),
    "decode_context_parallel_size": ([1], [2, 3]),
    "enable_expert_parallel": ([False], [True]),
    "block_size": ([32, 128], [0, -16, 24, "big"]),
    "enable_prefix_caching": ([True, False], [1, "on"]),
    "enable_chunked_prefill": ([True, False], ["auto"]),
    "async_scheduling": ([True, False], [0]),
    "long_prefill_token_threshold": ([0, 256], [-1, 8192]),
    "scheduling_policy": (["fcfs", "priority"], ["fifo"]),
    "attention_backend": (["CPU_ATTN", "cpu_attn", "auto"], ["XFORMERS", "TRITON", "FLASH_ATTN_2"]),
    "attention_config": ([{"backend": "CPU_ATTN"}], [{"backend": "SDPA"}, {"kernel": "x"}]),
    "compilation_config": (
        [{"mode": 0}, {"cudagraph_mode": "NONE"}],
        [{"level": 3}, {"use_cudagraph": False}, {"cudagraph_mode": "ALL"}, 3],
    ),
    "compilation_config.cudagraph_mode": (["NONE", "PIECEWISE"], ["EVERYTHING"]),
    "structured_outputs_config.backend": (["auto", "xgrammar"], ["regex"]),
    "load_format": (["auto", "safetensors", "dummy"], ["AUTO"]),
    "quantization": (["None"], ["fp8", "int3"]),
    "seed": ([0, 7], ["random", 1.5]),
    "max_logprobs": ([5, 20, -1], [-5]),
    "logprobs_mode": (["raw_logprobs", "processed_logits"], ["raw"]),
    "stream_interval": ([1, 10], [0]),
    "generation_config": (["auto", "vllm"], [True]),
    "prefix_caching_hash_algo": (["sha256", "sha256_cbor"], ["builtin", "md5"]),
    "performance_mode": (["balanced", "throughput"], ["latency"]),
    "moe_backend": (["auto", "TRITON", "triton"], ["fastest"]),
    "cpu_offload_gb": ([0], [-1, "4GB"]),
    "uvicorn_log_level": (["info", "warning"], ["WARNING", "quiet"]),
    "enable_log_requests": ([True, False], ["maybe"]),
    "enable_log_outputs": ([False], [True]),
    "enable_auto_tool_choice": ([False], [True]),
    "tool_call_parser": (["hermes"], [True]),
    "aggregate_engine_logging": ([True, False], [2]),
    "hf_overrides": ([{"max_position_embeddings": 16384}], [{"rms_norm_eps": 1e-5}]),
    "cudagraph_capture_sizes": ([[1, 2, 4]], [[], ["all"]]),
    "trust_remote_code": ([True, False], ["please"]),
}
OTHER_SPELLINGS = [
    {"tensor-parallel": 2},
    {"gpu-memory-util": 0.8},
    {"-tp": 2},
    {"no-enable-prefix": True},
    {"--max-num-batched": 4096},
    {"trust-remote": True},
    {"max_num": 8},
    {"enable": True},
    {"max_modle_len": 1024},
    {"disable_log_requests": True},
    {"disable_prefix_caching": True},
    {"swap_space": 4},
    {"num_scheduler_steps": 8},
    {"max_num_partial_prefills": 2},
    {"encoder_cache_size": 64},
]
SPECULATIVE = {
    "prompt_lookup_min": ([1, 2], [0, 9, "two"]),
    "prompt_lookup_max": ([3, 5], [0, 1, 2.5]),
    "draft_tensor_parallel_size": ([1], [0, 2, 3]),
    "max_model_len": ([256, 512], [0, 100000]),
    "enforce_eager": ([True, False, 1], ["sometimes"]),
    "disable_padded_drafter_batch": ([True, False], [3]),
    "draft_sample_method": (["greedy", "probabilistic"], ["argmax"]),
    "rejection_sample_method": (["standard", "block"], ["strict", "synthetic", "fly"]),
    "attention_backend": (["CPU_ATTN", "auto"], ["TREE", "EAGER"]),
    "kv_cache_dtype": (["auto"], ["fp4"]),
    "use_local_argmax_reduction": ([True, False], ["x"]),
    "use_heterogeneous_vocab": ([False], [True]),
    "suffix_decoding_max_tree_depth": ([8, 24], [0, "deep"]),
    "num_speculative_tokens_per_batch_size": ([[[1, 8, 1]]], [3, [[1, 8]]]),
}
OTHER_KEYS = [
    {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 2},
    {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": 4.5},
    {"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": [0.9, 0.5]},
    {"synthetic_acceptance_length": 2},
    {"index_share_for_mtp_iteration": True},
    {"dspark_draft_topk": 8},
    {"disable_by_batch_size": 32},
    {"speculative_token_tree": "[(0,)]"},
    {"acceptance_method": "typical_acceptance_sampler"},
]
PAIRS = [
    *[{"model": "./qwen3", "method": "ngram"}] * 3,
    *[{"model": "./qwen3", "draft": "./eagle3"}] * 3,
    {"model": "./qwen3", "draft": "./dflash"},
    {"model": "./qwen3", "draft": "./small", "method": "draft_model"},
    {"model": "./qwen3", "method": "none"},
    {"model": "./mimo", "method": "mtp"},
]
_DOUBTFUL = 0.17


def recipes(seed, count):
    draw = random.Random(seed)

    def some(table, others, most):
        keys = draw.sample(sorted(table), draw.randint(0, most))
        chosen = {key: draw.choice(table[key][draw.random() < _DOUBTFUL]) for key in keys}
        return chosen | (draw.choice(others) if draw.random() < _DOUBTFUL else {})

    for _ in range(count):
        recipe = {**draw.choice(PAIRS), "serve": some(SERVE, OTHER_SPELLINGS, 5)}
        if recipe.get("method") != "none":
            recipe["n"] = draw.choice([1, 2, 3, 5, 7, 15])
            recipe["speculative"] = some(SPECULATIVE, OTHER_KEYS, 2)
        if draw.random() < 0.1:
            recipe["env"] = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}
        yield {**recipe, "engine": "cpu", "dataset": "./prompts.txt", "load": {"max_tokens": 8}}
