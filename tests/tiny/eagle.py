"""A first-generation EAGLE draft, whose config is that of a one-layer Llama."""

import numpy as np

from .checkpoint import HIDDEN_SIZE, LLAMA_STYLE_CONFIG, prefixed, write_draft
from .layers import random_layer


def eagle_draft(folder):
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        **LLAMA_STYLE_CONFIG,
        "num_hidden_layers": 1,
    }
    layer = random_layer(np.random.default_rng(5))
    del layer["input_layernorm.weight"]  # EAGLE's first layer has none.
    # The input is [embedding, hidden state]: keep the embedding.
    tensors = {**prefixed("layers.0", layer), "fc.weight": np.eye(HIDDEN_SIZE, 2 * HIDDEN_SIZE)}
    return write_draft(folder, config, tensors)
