"""DFlash and DSpark drafts, which predict a block at once from an anchor token and masks."""

import numpy as np

from . import cycle
from .checkpoint import HIDDEN_SIZE, LLAMA_STYLE_CONFIG, prefixed, write_draft
from .layers import query_key_norms, random_layer, unit_norms
from .lookback import SHARPNESS, context_projection, lookback_attention
from .qwen3 import TARGET_LAYERS
from .tokenizer import VOCAB_SIZE

DRAFT_TOKENS = 7
# One head for each distance from the anchor, zero included.
DRAFT_HEADS = DRAFT_TOKENS + 1
MARKOV_RANK = 32
CONV_TAPS, CONV_GROUPS, SELECTOR_RANK = 2, 8, 16

TARGET_INTERFACE = {"mask_token_id": 16, "target_layer_ids": [1, 3, 5]}
BACKBONE_CONFIG = {
    "model_type": "qwen3",
    **LLAMA_STYLE_CONFIG,
    "num_hidden_layers": 1,
    "num_attention_heads": DRAFT_HEADS,
    "num_target_layers": TARGET_LAYERS,
}


def dflash_draft(folder):
    config = {
        "architectures": ["DFlashDraftModel"],
        **BACKBONE_CONFIG,
        "block_size": DRAFT_TOKENS + 1,
        "dflash_config": TARGET_INTERFACE,
    }
    # A mask predicts its own position, and the target's head already advances one word.
    return write_draft(folder, config, _backbone(first_advance=-1))


def dflash2_draft(folder):
    """In the speculators layout. Its convolutions and selector leave DFlash's guesses alone."""
    config = {
        "speculators_model_type": "dflash2",
        "speculators_config": {"algorithm": "dflash2"},
        "transformer_layer_config": BACKBONE_CONFIG,
        "aux_hidden_state_layer_ids": [layer + 1 for layer in TARGET_INTERFACE["target_layer_ids"]],
        "mask_token_id": TARGET_INTERFACE["mask_token_id"],
        "block_size": DRAFT_TOKENS + 1,
        "conv_kernel_size": CONV_TAPS,
        "conv_group_size": HIDDEN_SIZE // CONV_GROUPS,
        "selector_rank": SELECTOR_RANK,
        "selector_top_k": 4,
    }
    own_position = np.zeros((2, CONV_TAPS, HIDDEN_SIZE))
    own_position[:, 0] = 1.0
    convolution = {
        "base_kernel": own_position,
        "kernel_projection.weight": np.zeros((2 * CONV_TAPS * CONV_GROUPS, HIDDEN_SIZE)),
    }
    selector = {
        "predecessor_codebook": np.zeros((VOCAB_SIZE, SELECTOR_RANK)),
        "successor_codebook": np.zeros((VOCAB_SIZE, SELECTOR_RANK)),
        "hidden_projection.weight": np.zeros((SELECTOR_RANK, HIDDEN_SIZE)),
    }
    tensors = {
        **_backbone(first_advance=-1),
        **prefixed("layers.0.attention_conv", convolution),
        **prefixed("layers.0.mlp_conv", convolution),
        **prefixed("candidate_selector", selector),
    }
    return write_draft(folder, config, tensors)


def dspark_draft(folder):
    config = {
        "architectures": ["Qwen3DSparkModel"],
        **BACKBONE_CONFIG,
        **TARGET_INTERFACE,
        "block_size": DRAFT_TOKENS,
        "markov_rank": MARKOV_RANK,
        "markov_head_type": "vanilla",
    }
    tensors = {
        # Here every position, the anchor too, predicts the one after it.
        **_backbone(first_advance=0),
        "markov_head.markov_w1.weight": cycle.one_hot_words(MARKOV_RANK),
        "markov_head.markov_w2.weight": cycle.next_word_head(MARKOV_RANK),
    }
    return write_draft(folder, config, tensors)


def _backbone(first_advance):
    """Neither masks nor context carry a word, so only the head that finds the anchor speaks."""
    layer = {
        **random_layer(np.random.default_rng(3)),
        **lookback_attention(DRAFT_HEADS, HIDDEN_SIZE, HIDDEN_SIZE, first_advance),
        **query_key_norms(SHARPNESS),
    }
    return {
        **prefixed("layers.0", layer),
        **unit_norms(HIDDEN_SIZE, "hidden_norm", "norm"),
        "fc.weight": context_projection(HIDDEN_SIZE, len(TARGET_INTERFACE["target_layer_ids"])),
    }
