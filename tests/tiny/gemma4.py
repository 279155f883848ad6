"""A text-only Gemma 4 target and the assistant that drafts for it."""

import numpy as np

from . import cycle
from .checkpoint import COMMON_CONFIG, HEAD_DIM, HIDDEN_SIZE, prefixed, write_draft, write_target
from .layers import (
    ATTENTION_SHARPNESS,
    ATTENTION_STRENGTH,
    MLP_STRENGTH,
    query_key_norms,
    random_layer,
    target_tensors,
)

HEAD_DIMS = {"sliding_attention": HEAD_DIM, "full_attention": 64}
ASSISTANT_HIDDEN_SIZE = 64
# An assistant reads keys and values from the target's cache.
KEY_VALUE_TENSORS = ("self_attn.k_", "self_attn.v_")

TEXT_CONFIG = {
    "model_type": "gemma4_text",
    **COMMON_CONFIG,
    "hidden_activation": "gelu_pytorch_tanh",
    "global_head_dim": HEAD_DIMS["full_attention"],
    "sliding_window": 64,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": 0,
    "rope_parameters": {
        "sliding_attention": {"rope_type": "default", "rope_theta": 10_000.0},
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 1_000_000.0,
        },
    },
}


def gemma4_target(folder):
    rng = np.random.default_rng(5)
    layer_types = ["sliding_attention", "full_attention"] * 2
    config = {
        "architectures": ["Gemma4ForCausalLM"],
        **TEXT_CONFIG,
        "num_hidden_layers": len(layer_types),
        "layer_types": layer_types,
        "num_kv_shared_layers": 0,
    }
    layers = [_layer(rng, HIDDEN_SIZE, HEAD_DIMS[kind]) for kind in layer_types]
    tensors = target_tensors(rng, layers, vote_weight=2.0)
    # Gemma multiplies its embeddings by this factor.
    tensors["model.embed_tokens.weight"] /= np.sqrt(HIDDEN_SIZE)
    return write_target(folder, config, tensors)


def gemma4_assistant(folder):
    rng = np.random.default_rng(6)
    layer_types = ["sliding_attention", "full_attention"]
    config = {
        "architectures": ["Gemma4AssistantForCausalLM"],
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": HIDDEN_SIZE,
        "tie_word_embeddings": True,
        # On the V1 runner, ordered embeddings need CUDA graphs.
        "use_ordered_embeddings": False,
        "torch_dtype": "float32",
        "text_config": {
            **TEXT_CONFIG,
            "hidden_size": ASSISTANT_HIDDEN_SIZE,
            "tie_word_embeddings": True,
            "num_hidden_layers": len(layer_types),
            "layer_types": layer_types,
            "num_kv_shared_layers": len(layer_types),
        },
    }
    tensors = {
        # This serves only as the tied head: vLLM embeds tokens with the target's table.
        "model.embed_tokens.weight": cycle.next_word_head(ASSISTANT_HIDDEN_SIZE),
        "model.norm.weight": np.ones(ASSISTANT_HIDDEN_SIZE),
        # The input is [embedding, hidden state]: keep the start of the embedding.
        "pre_projection.weight": np.eye(ASSISTANT_HIDDEN_SIZE, 2 * HIDDEN_SIZE),
        "post_projection.weight": np.eye(HIDDEN_SIZE, ASSISTANT_HIDDEN_SIZE),
    }
    for index, kind in enumerate(layer_types):
        layer = _layer(rng, ASSISTANT_HIDDEN_SIZE, HEAD_DIMS[kind])
        own = {name: layer[name] for name in layer if not name.startswith(KEY_VALUE_TENSORS)}
        tensors |= prefixed(f"model.layers.{index}", own)
    return write_draft(folder, config, tensors)


def _layer(rng, hidden_size, head_dim):
    return {
        **random_layer(rng, hidden_size, head_dim),
        # Gemma 4 does not scale attention scores by the head size.
        **query_key_norms(ATTENTION_SHARPNESS / np.sqrt(head_dim), head_dim),
        # It also normalises what each block adds, so the strengths belong in these norms.
        "post_attention_layernorm.weight": np.full(hidden_size, ATTENTION_STRENGTH),
        "pre_feedforward_layernorm.weight": np.ones(hidden_size),
        "post_feedforward_layernorm.weight": np.full(hidden_size, MLP_STRENGTH),
        "layer_scalar": np.ones(1),
    }
