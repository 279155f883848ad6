"""The config that the tiny models share, and the files of a checkpoint folder."""

import json

import numpy as np
from safetensors.numpy import save_file

from .tokenizer import SPECIAL_TOKEN_IDS, VOCAB_SIZE, copy_tokenizer

HIDDEN_SIZE = 128
INTERMEDIATE_SIZE = 256
HEADS = 4
KV_HEADS = 2
HEAD_DIM = 32
ROPE_THETA = 1_000_000.0

COMMON_CONFIG = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": HIDDEN_SIZE,
    "intermediate_size": INTERMEDIATE_SIZE,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_DIM,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-6,
    "attention_bias": False,
    "tie_word_embeddings": False,
    "torch_dtype": "float32",
    **SPECIAL_TOKEN_IDS,
}
LLAMA_STYLE_CONFIG = {**COMMON_CONFIG, "hidden_act": "silu", "rope_theta": ROPE_THETA}


def prefixed(prefix, tensors):
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def write_draft(folder, config, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    _write_json(folder / "config.json", config)
    stored = {name: _storable(tensor) for name, tensor in tensors.items()}
    save_file(stored, folder / "model.safetensors", metadata={"format": "pt"})
    # safetensors leaves the file private to its owner; a container may run as another user.
    (folder / "model.safetensors").chmod(0o644)
    return folder


def write_target(folder, config, tensors):
    write_draft(folder, config, tensors)
    _write_json(folder / "generation_config.json", SPECIAL_TOKEN_IDS)
    copy_tokenizer(folder)
    return folder


def _storable(tensor):
    dtype = np.float32 if tensor.dtype.kind == "f" else tensor.dtype
    return np.ascontiguousarray(tensor, dtype)


def _write_json(path, content):
    path.write_text(json.dumps(content, indent=2) + "\n")
