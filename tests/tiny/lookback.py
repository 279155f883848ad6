"""Draft attention in which a head copies the word found a fixed distance back."""

import numpy as np

from . import cycle
from .checkpoint import HEAD_DIM, KV_HEADS, ROPE_THETA

# Neighbouring positions score almost alike under RoPE; this separates them.
SHARPNESS = 64.0
# The copied word has to outweigh whatever the residual stream already holds.
COPY_GAIN = 8.0


def lookback_attention(heads, hidden_size, input_size, first_advance):
    """Head `k` reads the word `k` positions back and advances it `first_advance + k` places."""
    query = np.zeros((heads, HEAD_DIM, input_size))
    output = np.zeros((hidden_size, heads, HEAD_DIM))
    for distance in range(heads):
        query[distance, :, cycle.CONSTANT] = SHARPNESS * _rotated_back(distance)
        output[cycle.WORD, distance, cycle.WORD] = cycle.advance(first_advance + distance)

    key = np.zeros((KV_HEADS, HEAD_DIM, input_size))
    key[:, :, cycle.CONSTANT] = _rotated_back(0)
    value = np.zeros_like(key)
    value[:, cycle.WORD, cycle.WORD] = COPY_GAIN * np.eye(cycle.LENGTH)

    return {
        "self_attn.q_proj.weight": query.reshape(-1, input_size),
        "self_attn.k_proj.weight": key.reshape(-1, input_size),
        "self_attn.v_proj.weight": value.reshape(-1, input_size),
        "self_attn.o_proj.weight": output.reshape(hidden_size, -1),
    }


def context_projection(hidden_size, target_layers):
    """A draft's `fc`. It keeps only CONSTANT, so the context offers positions but no words."""
    projection = np.zeros((hidden_size, target_layers, hidden_size))
    projection[cycle.CONSTANT, :, cycle.CONSTANT] = 1.0
    return projection.reshape(hidden_size, -1)


def _rotated_back(distance):
    angles = -distance * ROPE_THETA ** (-np.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    return np.concatenate([np.cos(angles), np.sin(angles)])
