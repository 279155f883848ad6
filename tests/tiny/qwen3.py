"""The Qwen3 target of the EAGLE-3, DFlash and DSpark drafts."""

import numpy as np

from .checkpoint import LLAMA_STYLE_CONFIG, write_target
from .layers import ATTENTION_SHARPNESS, query_key_norms, random_layer, target_tensors

TARGET_LAYERS = 8


def qwen3_target(folder):
    rng = np.random.default_rng(1)
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        **LLAMA_STYLE_CONFIG,
        "num_hidden_layers": TARGET_LAYERS,
    }
    norms = query_key_norms(ATTENTION_SHARPNESS)
    layers = [random_layer(rng) | norms for _ in range(TARGET_LAYERS)]
    return write_target(folder, config, target_tensors(rng, layers, vote_weight=2.5))
