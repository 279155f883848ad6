"""An EAGLE-3 draft with a reduced vocabulary."""

import numpy as np

from . import cycle
from .checkpoint import HEAD_DIM, HEADS, HIDDEN_SIZE, LLAMA_STYLE_CONFIG, prefixed, write_draft
from .layers import random_layer, unit_norms
from .lookback import context_projection, lookback_attention
from .tokenizer import VOCAB_SIZE

DRAFT_VOCAB_SIZE = 1024


def eagle3_draft(folder, hidden_size=HIDDEN_SIZE):
    """Any `hidden_size` but the default gives a well-formed draft for some other target."""
    rng = np.random.default_rng(2)
    config = {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        **LLAMA_STYLE_CONFIG,
        "hidden_size": hidden_size,
        "num_hidden_layers": 1,
        "draft_vocab_size": DRAFT_VOCAB_SIZE,
        "norm_before_residual": True,
    }
    # The token's embedding reaches the residual stream only through attention to itself.
    # Llama has no key norm, so a neighbour sometimes wins: this draft is weaker than DFlash.
    attention = lookback_attention(HEADS, hidden_size, 2 * hidden_size, first_advance=0)
    attention["self_attn.o_proj.weight"][:, HEAD_DIM:] = 0
    layer = random_layer(rng, hidden_size) | attention | unit_norms(hidden_size, "hidden_norm")

    target_ids = _draft_vocabulary()
    tensors = {
        **prefixed("midlayer", layer),
        **unit_norms(hidden_size, "norm"),
        "fc.weight": context_projection(hidden_size, target_layers=3),
        "lm_head.weight": cycle.next_word_head(hidden_size)[target_ids],
        "d2t": target_ids - np.arange(DRAFT_VOCAB_SIZE),
        "t2d": np.isin(np.arange(VOCAB_SIZE), target_ids),
    }
    return write_draft(folder, config, tensors)


def _draft_vocabulary():
    words = cycle.token_ids()
    filler = np.setdiff1d(np.arange(VOCAB_SIZE), words)[: DRAFT_VOCAB_SIZE - len(words)]
    return np.union1d(words, filler)
