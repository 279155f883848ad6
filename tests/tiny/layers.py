"""Random decoder layers that leave the WORD and CONSTANT regions as they find them."""

import numpy as np

from . import cycle
from .checkpoint import HEAD_DIM, HEADS, HIDDEN_SIZE, INTERMEDIATE_SIZE, KV_HEADS, prefixed

# Flat attention would average the prompt away and give every prompt the same reply.
ATTENTION_SHARPNESS = 3.0
# The MLP sees only the current token: a strong one would make the same detour on every lap.
ATTENTION_STRENGTH = 0.5
MLP_STRENGTH = 0.1


def random_matrix(rng, rows, columns):
    return rng.standard_normal((rows, columns)) / np.sqrt(columns)


def unit_norms(size, *names):
    return {f"{name}.weight": np.ones(size) for name in names}


def random_layer(rng, hidden_size=HIDDEN_SIZE, head_dim=HEAD_DIM):
    query_size, kv_size = HEADS * head_dim, KV_HEADS * head_dim
    attention = {
        "q_proj.weight": ATTENTION_SHARPNESS * random_matrix(rng, query_size, hidden_size),
        "k_proj.weight": random_matrix(rng, kv_size, hidden_size),
        "v_proj.weight": random_matrix(rng, kv_size, hidden_size),
        "o_proj.weight": ATTENTION_STRENGTH * _output_matrix(rng, hidden_size, query_size),
    }
    mlp = {
        "gate_proj.weight": random_matrix(rng, INTERMEDIATE_SIZE, hidden_size),
        "up_proj.weight": random_matrix(rng, INTERMEDIATE_SIZE, hidden_size),
        "down_proj.weight": MLP_STRENGTH * _output_matrix(rng, hidden_size, INTERMEDIATE_SIZE),
    }
    return {
        **prefixed("self_attn", attention),
        **prefixed("mlp", mlp),
        **unit_norms(hidden_size, "input_layernorm", "post_attention_layernorm"),
    }


def query_key_norms(sharpness, head_dim=HEAD_DIM):
    """These norms undo the scale of `q_proj`, so the sharpness has to be set here."""
    return {
        "self_attn.q_norm.weight": np.full(head_dim, sharpness),
        "self_attn.k_norm.weight": np.ones(head_dim),
    }


def target_tensors(rng, layers, vote_weight):
    tensors = {
        "model.embed_tokens.weight": cycle.embedding(rng),
        "model.norm.weight": np.ones(HIDDEN_SIZE),
        "lm_head.weight": cycle.voting_head(vote_weight),
    }
    for index, layer in enumerate(layers):
        tensors |= prefixed(f"model.layers.{index}", layer)
    return tensors


def _output_matrix(rng, hidden_size, columns):
    matrix = random_matrix(rng, hidden_size, columns)
    matrix[: cycle.VOTES.start] = 0
    return matrix
