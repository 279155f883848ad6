"""GPUs by name."""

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

    @property
    def is_partition(self) -> bool:
        """An Instinct that is split at all gives each part half of its memory at most."""
        whole = CARDS.get(self.name)
        return self.platform == "rocm" and whole is not None and self.memory < 0.6 * whole.memory

    @property
    def label(self) -> str:
        return partition_label(self.name, self.memory) if self.is_partition else self.name


def partition_label(name: str, memory: int) -> str:
    return f"{round(memory / GIB)} GiB partition of {name}"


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

# By PCI device id, those of virtual functions included.
AMD_DEVICES = {
    **dict.fromkeys((0x740F, 0x7410), "MI210"),
    **dict.fromkeys((0x74A1, 0x74B5, 0x74A9, 0x74BD), "MI300X"),
    **dict.fromkeys((0x74A5, 0x74B9), "MI325X"),
    **dict.fromkeys((0x75A0, 0x75B0), "MI350X"),
    **dict.fromkeys((0x75A3, 0x75B3), "MI355X"),
}


def card_named(text: str | None) -> Card | None:
    """The card in `MI300X`, `8x mi300x`, `AMD Instinct MI300X OAM` or `NVIDIA A100-SXM4-40GB`."""
    upper = (text or "").upper().replace("RTX ", "RTX")
    upper = re.sub(r"H100[ _-]NVL", "H100NVL", upper)
    upper = re.sub(r"(MI35[05])(?![A-Z0-9])", r"\1X", upper)  # Their firmware leaves the X out.
    words = re.split(r"[^A-Z0-9]+", re.sub(r"^\d+X", "", upper))
    card = next((CARDS[word] for word in words if word in CARDS), None)
    if card and (stated := re.search(r"(?<!\d)([1-9]\d{0,3}) ?GI?B", upper)):
        return Card(card.name, card.platform, int(stated[1]) * GIB)
    return card
