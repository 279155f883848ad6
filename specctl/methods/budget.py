"""vLLM's token budget: its defaults, and what a draft takes from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from specctl.common.limits import GIB
from specctl.methods import versions
from specctl.methods.catalog import METHODS
from specctl.methods.hardware import Card, Platform


@dataclass(frozen=True)
class Budget:
    tokens: int  # max_num_batched_tokens
    sequences: int  # max_num_seqs


def default_budget(platform: Platform | None, card: Card | None, version: Version | None) -> Budget:
    """The server's defaults; where the GPU is not known, the smallest that it could have."""
    if card and card.memory >= 70 * GIB and card.name != "A100" and platform != "cpu":
        return Budget(largest_default_tokens(version) if card.memory >= 160 * GIB else 8192, 1024)
    return Budget(2048, 256 if platform in ("rocm", "cuda") else 128)


def largest_default_tokens(version: Version | None) -> int:
    return 16384 if version in versions.LARGER_DEFAULT_BUDGET else 8192


def slots_per_sequence(method: str | None, n: int, speculative: Mapping[str, Any]) -> int:
    if speculative.get("parallel_drafting") and method in ("eagle", "eagle3", "draft_model"):
        return n - 1 + METHODS[method].extra_slots(n)
    return METHODS[method].extra_slots(n) if method else 0
