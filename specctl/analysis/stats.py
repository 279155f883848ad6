"""The interval that a speed-up of format 1 was released with, and keeps.

Its samples are whole passes or whole boots. It covers neither prompts nor unseen drift, as
uncertainty.py does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import fmean, variance
from typing import Literal

from scipy.special import stdtrit

Samples = Sequence[Sequence[float]]  # tokens per second of each pass, by boot


@dataclass(frozen=True)
class Spread:
    error: float  # standard error of the ratio's logarithm
    degrees_of_freedom: float
    covers: Literal["passes", "boots"]

    def around(self, ratio: float) -> tuple[float, float]:
        reach = float(stdtrit(self.degrees_of_freedom, 0.975)) * self.error
        return ratio * exp(-reach), ratio * exp(reach)


def paired_spread(ours: Samples, theirs: Samples) -> Spread | None:
    """Boot i of each side belongs to round i, so drift that a round shares cancels out."""
    if len(ours) < 2:
        return independent_spread(ours, theirs)
    ratios = [a - b for a, b in zip(_boot_means(ours), _boot_means(theirs), strict=True)]
    return Spread(sqrt(variance(ratios) / len(ratios)), len(ratios) - 1, "boots")


def independent_spread(ours: Samples, theirs: Samples) -> Spread | None:
    """Welch's interval over passes."""
    sides = [[log(value) for boot in side for value in boot] for side in (ours, theirs)]
    if min(map(len, sides)) < 2:
        return None
    parts = [(variance(side) / len(side), len(side) - 1) for side in sides]
    total = sum(part for part, _ in parts)
    freedom = total**2 / sum(part**2 / df for part, df in parts) if total else 1
    return Spread(sqrt(total), freedom, "passes")


def _boot_means(samples: Samples) -> list[float]:
    return [fmean(map(log, boot)) for boot in samples]
