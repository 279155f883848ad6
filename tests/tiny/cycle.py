"""The language of the tiny models: a cycle of words, with detours that depend on context.

A target's head favours the next word of the cycle, but its random layers vote for other
words and sometimes win. Drafts know only the cycle, so they are right most of the time.

To keep the two apart, the hidden state is divided into regions:

    WORD      one-hot place of the token in the cycle; zero for any other token
    CONSTANT  the same for every token, so that a draft can attend by position alone
    VOTES     one score for each word; zero until the random layers write to it
    the rest  random features that tell all tokens apart
"""

import numpy as np

from .checkpoint import HIDDEN_SIZE
from .tokenizer import VOCAB_SIZE, word_ids

SENTENCE = (
    "the quick brown fox jumps over a lazy dog while small birds "
    "sing in green trees and cold rivers run past old stone walls"
)
LENGTH = len(SENTENCE.split())

WORD = slice(0, LENGTH)
CONSTANT = LENGTH
VOTES = slice(CONSTANT + 1, CONSTANT + 1 + LENGTH)

WORD_STRENGTH = 6.0
# Wide logits make near-ties rare, and keep sampling away from the rest of the vocabulary.
LOGIT_GAIN = 16.0


def token_ids():
    return np.array(word_ids(SENTENCE.split()))


def advance(steps):
    """The matrix that moves a one-hot word `steps` places along the cycle."""
    return np.roll(np.eye(LENGTH), steps, axis=0)


def one_hot_words(width):
    table = np.zeros((VOCAB_SIZE, width))
    table[token_ids(), WORD] = np.eye(LENGTH)
    return table


def embedding(rng):
    table = WORD_STRENGTH * one_hot_words(HIDDEN_SIZE)
    table[:, CONSTANT] = 1.0
    features = table[:, VOTES.stop :]
    features[:] = rng.standard_normal(features.shape)
    return table


def next_word_head(width):
    head = np.zeros((VOCAB_SIZE, width))
    head[token_ids(), WORD] = LOGIT_GAIN * advance(1)
    return head


def voting_head(vote_weight):
    """A target's head. A higher `vote_weight` means more detours and lower acceptance."""
    head = next_word_head(HIDDEN_SIZE)
    head[token_ids(), VOTES] = LOGIT_GAIN * vote_weight * np.eye(LENGTH)
    return head
