"""Which waiting boot gets which GPUs."""

import heapq
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from specctl.plan.boots import Boot


@dataclass(frozen=True)
class Placement:
    boot: Boot
    gpus: tuple[int, ...]
    start: float
    end: float


def next_to_start(waiting: Sequence[Boot], free: Collection[int]) -> tuple[int, list[int]] | None:
    """The first waiting boot that fits, by its position, and its GPUs.

    A candidate needs as many GPUs as its baseline and stands behind it, so it never starts first.
    """
    for position, boot in enumerate(waiting):
        if boot.setting.gpus <= len(free):
            return position, _neighbours(sorted(free), boot.setting.gpus)
    return None


def simulate(boots: Sequence[Boot], gpus: int, length: Callable[[Boot], float]) -> list[Placement]:
    """The schedule that `next_to_start` gives if each boot takes `length`."""
    waiting, free, clock = list(boots), set(range(gpus)), 0.0
    placed: list[Placement] = []
    running: list[tuple[float, list[int]]] = []
    while waiting:
        if choice := next_to_start(waiting, free):
            boot, taken = waiting.pop(choice[0]), choice[1]
            free -= set(taken)
            placed.append(Placement(boot, tuple(taken), clock, clock + length(boot)))
            heapq.heappush(running, (placed[-1].end, taken))
        else:
            clock, released = heapq.heappop(running)
            free |= set(released)
    return placed


def _neighbours(free: list[int], count: int) -> list[int]:
    """An aligned block where one is free, since those GPUs share a socket; else the first ones."""
    blocks = (list(range(first, first + count)) for first in free if first % count == 0)
    return next((block for block in blocks if set(block) <= set(free)), free[:count])
