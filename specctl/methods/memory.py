"""Estimates of a checkpoint's weights and KV cache."""

import json
import re

from specctl.methods.checkpoint import Checkpoint

_DTYPE_BYTES = {"float32": 4, "float": 4, "float16": 2, "half": 2, "bfloat16": 2}


def dtype_bytes(dtype: object) -> int:
    return 1 if str(dtype).startswith("fp8") else _DTYPE_BYTES.get(str(dtype), 2)


def weight_bytes(checkpoint: Checkpoint, embeddings: bool = True) -> float | None:
    """Measured from the files where they are listed; otherwise counted from the config."""
    if checkpoint.weight_bytes:
        return checkpoint.weight_bytes
    parameters = _parameters(checkpoint, embeddings)
    return parameters and parameters * _bytes_per_parameter(checkpoint)


def kv_bytes(checkpoint: Checkpoint, tokens: int, element_bytes: int, tensor_parallel: int) -> int:
    """KV cache on one GPU for one sequence. Linear-attention layers keep no per-token state."""
    if latent := checkpoint.number("kv_lora_rank"):  # Every GPU holds the whole latent.
        width = latent + (checkpoint.number("qk_rope_head_dim") or 0)
    else:
        heads = checkpoint.number("num_key_value_heads") or checkpoint.heads or 0
        width = 2 * max(1, heads // tensor_parallel) * _head_size(checkpoint)
    window = min(tokens, checkpoint.number("sliding_window") or tokens)
    held = {"linear_attention": 0, "sliding_attention": window}
    linear = checkpoint.get("linear_attn_config")
    full = linear.get("full_attn_layers") if isinstance(linear, dict) else None
    layers = len(full) if isinstance(full, list) else checkpoint.layers or 0
    by_type = sum(held.get(kind, tokens) for kind in checkpoint.layer_types)
    return (by_type or layers * tokens) * width * element_bytes


def _head_size(checkpoint: Checkpoint) -> int:
    return checkpoint.number("head_dim") or (checkpoint.hidden_size or 0) // (checkpoint.heads or 1)


def _parameters(checkpoint: Checkpoint, embeddings: bool) -> int | None:
    hidden, layers, heads = checkpoint.hidden_size, checkpoint.layers, checkpoint.heads
    # A hybrid's layers are each of one kind, which this count would take for all kinds at once.
    if not (hidden and layers and heads) or checkpoint.get("hybrid_override_pattern"):
        return None
    kv_heads = checkpoint.number("num_key_value_heads") or heads
    attention = 2 * hidden * _head_size(checkpoint) * (heads + kv_heads)
    if checkpoint.number("kv_lora_rank"):
        attention //= 2
    inner = checkpoint.number("intermediate_size") or 4 * hidden
    feed_forward = layers * 3 * hidden * inner
    if experts := checkpoint.experts:
        expert_input = checkpoint.number("routed_expert_hidden_size") or hidden
        expert_inner = checkpoint.number("moe_intermediate_size") or inner
        step = checkpoint.number(
            "interleave_moe_layer_step", "decoder_sparse_step", "expert_layer_period"
        )
        sparse = max(0, layers - (checkpoint.number("first_k_dense_replace") or 0)) // (step or 1)
        feed_forward = 3 * (
            sparse * experts * expert_input * expert_inner + (layers - sparse) * hidden * inner
        )
    tables = (1 if checkpoint.get("tie_word_embeddings") else 2) if embeddings else 0
    vocabulary = checkpoint.number("vocab_size") or 0
    return layers * attention + feed_forward + tables * vocabulary * hidden


def _bytes_per_parameter(checkpoint: Checkpoint) -> float:
    if not checkpoint.quantization:
        return dtype_bytes(checkpoint.dtype)
    settings = json.dumps(checkpoint.quantization).lower()
    return 0.5 if re.search(r'bits": [1-4]\b|fp4|int4|w4a', settings) else 1
