"""The items of a stream that rank lowest, within a count and an amount of memory."""

import hashlib
import heapq
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Rank = tuple[float, ...]

_BYTES_PER_VALUE = 120


def draw(seed: int, name: object) -> int:
    text = f"{seed}:{name}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def weight(data: Any) -> int:
    """About its bytes in memory. It decides what is sampled, so it must not vary with Python."""
    total, pending = 0, [data]
    while pending:
        value = pending.pop()
        total += _BYTES_PER_VALUE
        if isinstance(value, str):
            total += len(value) * (1 if value.isascii() else 4)
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
    return total


class Lowest(Generic[Item]):
    """What is kept is always the start of the whole ranking, so short items get no advantage."""

    def __init__(self, count: float, room: float) -> None:
        self._count, self._room = count, room
        self._heap: list[tuple[Rank, int, Item]] = []
        self._bar: Rank | None = None  # the lowest rank that was turned away
        self.held = 0

    def admits(self, rank: Rank) -> bool:
        return self._bar is None or rank < self._bar

    def add(self, rank: Rank, size: int, item: Item) -> None:
        heapq.heappush(self._heap, (_negated(rank), size, item))
        self.held += size
        while len(self._heap) > (self._count if self.held <= self._room else 1):
            highest, size, _ = heapq.heappop(self._heap)
            self._bar, self.held = _negated(highest), self.held - size

    def ranked(self) -> list[tuple[Rank, Item]]:
        return [(_negated(rank), item) for rank, _, item in sorted(self._heap, reverse=True)]

    @property
    def first_refused(self) -> Rank | None:
        return self._bar


def _negated(rank: Rank) -> Rank:
    return tuple(-part for part in rank)
