"""A MiMo target, which carries its own multi-token prediction layer."""

import numpy as np

from .checkpoint import HIDDEN_SIZE, LLAMA_STYLE_CONFIG, prefixed, write_target
from .layers import random_layer, target_tensors, unit_norms

TARGET_LAYERS = 4


def mimo_target(folder):
    rng = np.random.default_rng(4)
    config = {
        "architectures": ["MiMoForCausalLM"],
        # The published type, "mimo", would need remote code.
        "model_type": "qwen2",
        **LLAMA_STYLE_CONFIG,
        "attention_bias": True,
        "num_hidden_layers": TARGET_LAYERS,
        "num_nextn_predict_layers": 1,
    }
    layers = [_layer_with_biases(rng) for _ in range(TARGET_LAYERS)]
    tensors = target_tensors(rng, layers, vote_weight=3.0)
    return write_target(folder, config, tensors | prefixed("model.mtp_layers.0", _mtp_layer(rng)))


def _layer_with_biases(rng):
    layer = random_layer(rng)
    for name in ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"):
        layer[f"{name}.bias"] = rng.normal(scale=0.02, size=len(layer[f"{name}.weight"]))
    return layer


def _mtp_layer(rng):
    return {
        **_layer_with_biases(rng),
        **unit_norms(HIDDEN_SIZE, "token_layernorm", "hidden_layernorm", "final_layernorm"),
        # The input is [hidden state, embedding]: keep the embedding.
        "input_proj.weight": np.eye(HIDDEN_SIZE, 2 * HIDDEN_SIZE, k=HIDDEN_SIZE),
    }
