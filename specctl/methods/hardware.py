"""GPUs by name, and attention backends by platform."""

import re
from dataclasses import dataclass
from typing import Literal

from specctl.common.limits import GIB

Platform = Literal["rocm", "cuda", "cpu"]


@dataclass(frozen=True)
class Card:
    name: str
    platform: Platform
    memory: int


def _cards(platform: Platform, gibibytes: dict[str, int]) -> dict[str, Card]:
    return {name: Card(name, platform, size * GIB) for name, size in gibibytes.items()}


# The makers' figures. Where a name covers several sizes, the largest, so as not to refuse wrongly.
CARDS = {
    **_cards("rocm", {"MI210": 64, "MI300X": 192, "MI325X": 256, "MI350X": 288, "MI355X": 288}),
    **_cards("cuda", {"A10": 24, "A10G": 24, "L4": 24, "L40S": 48, "A100": 80, "H100": 80}),
    **_cards(
        "cuda", {"H100NVL": 94, "H200": 141, "B200": 192, "B300": 288, "RTX4090": 24, "RTX5090": 32}
    ),
}

CUDA_ONLY_BACKENDS = {"FLASH_ATTN", "FLASHINFER", "FLASH_ATTN_MLA", "FLASHINFER_MLA", "FLASHMLA"}
CAUSAL_ONLY_BACKENDS = {"ROCM_AITER_UNIFIED_ATTN"}


def card_named(text: str | None) -> Card | None:
    """The card in `MI300X`, `8x mi300x`, `AMD Instinct MI300X OAM` or `NVIDIA A100-SXM4-40GB`."""
    upper = (text or "").upper().replace("RTX ", "RTX")
    upper = re.sub(r"H100[ _-]NVL", "H100NVL", upper)
    words = re.split(r"[^A-Z0-9]+", re.sub(r"^\d+X", "", upper))
    card = next((CARDS[word] for word in words if word in CARDS), None)
    if card and (stated := re.search(r"(?<!\d)([1-9]\d{0,3}) ?GI?B", upper)):
        return Card(card.name, card.platform, int(stated[1]) * GIB)
    return card
