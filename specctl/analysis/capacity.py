"""The highest rate within the limits, from the probes of one boot.

A probe counts at the rate at which it was served, not offered. So a queue that was still growing
never vouches for more than the server did.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, inf, log

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from specctl.analysis.attainment import strains
from specctl.analysis.uncertainty import Error
from specctl.experiment.samples import Pass
from specctl.experiment.slo import Slo

# A queue that is served at its very capacity grows without end.
_HEADROOM = 0.97
_MOST_STRAIN = 3  # How far a probe is beyond that says little about where the limit is crossed.
_BLOCKS, _RESAMPLES = 5, 100
# The same requests at the same rate can meet a calm spell or a bad one, which no probe shows.
_SPREAD_OF_ONE_REQUEST = 0.9


@dataclass(frozen=True)
class Probe:
    timed: Pass
    offered: float
    served: float
    is_overloaded: bool
    strains: NDArray[np.float64]
    share: float  # of requests, which must meet the limits

    @property
    def is_met(self) -> bool:
        return not self.is_overloaded and (self.strains <= 1).mean() >= self.share

    @property
    def rate(self) -> float:
        return self.served if self.is_met else max(self.served, self._arrived)

    @property
    def _arrived(self) -> float:
        return self.offered if self.is_overloaded else len(self.strains) / self.timed.seconds

    def excess(self, strains: NDArray[np.float64] | None = None) -> float:
        """The logarithm of the strain at the percentile: above 0, the limits are missed."""
        sample = self.strains if strains is None else strains
        strain = float(np.quantile(sample, self.share, method="inverted_cdf"))
        strain = inf if self.is_overloaded else strain
        return log(min(max(strain, 1 / _MOST_STRAIN), _MOST_STRAIN))


@dataclass(frozen=True)
class Capacity:
    rate: float
    error: Error  # of its logarithm
    is_bounded: bool  # Some probe failed; otherwise the rate is only the highest that was tried.


def probes_of(passes: Sequence[Pass], slo: Slo) -> list[Probe]:
    return [
        Probe(one, got.rate, got.served_per_s, got.is_overloaded, strains(one, slo), slo.share)
        for one in passes
        if (got := one.arrivals)
    ]


def capacity_of(probes: Sequence[Probe]) -> Capacity | None:
    """None where no probe met the limits."""
    if not any(probe.is_met and probe.served for probe in probes):
        return None
    probes = sorted((probe for probe in probes if probe.rate), key=lambda probe: probe.rate)
    rate = _crossing(probes, [probe.excess() for probe in probes])
    chance = np.random.default_rng(0)
    again = [
        log(_crossing(probes, [probe.excess(_resampled(probe, chance)) for probe in probes]))
        for _ in range(_RESAMPLES)
    ]
    below = max((probe.rate for probe in probes if probe.rate <= rate), default=rate)
    above = min((probe.rate for probe in probes if probe.rate > rate), default=rate)
    near = sum(len(p.strains) * exp(-((log(p.rate / rate) / 0.25) ** 2)) for p in probes)
    variance = (
        float(np.var(again))
        + log(min(above, _ceiling(probes) / _HEADROOM) / below) ** 2 / 12
        + _SPREAD_OF_ONE_REQUEST**2 / max(near, 1)
    )
    return Capacity(rate, Error(variance, 30), not all(probe.is_met for probe in probes))


def nearest_met(probes: Sequence[Probe], rate: float | None) -> Probe:
    """The probe whose latencies stand for a rate; where none met the limits, the lightest."""
    if met := [probe for probe in probes if probe.is_met and probe.served and rate]:
        return min(met, key=lambda probe: abs(log(probe.rate / (rate or 1))))
    return min(probes, key=lambda probe: probe.offered)


def _crossing(probes: Sequence[Probe], excesses: Sequence[float]) -> float:
    """Where a curve that never falls, fitted to the probes, passes the limit."""
    rates = np.log([probe.rate for probe in probes])
    curve = isotonic_regression(excesses, weights=[len(probe.strains) for probe in probes]).x
    rising = curve + 1e-9 * np.arange(-len(curve), 0)  # interp wants no equal values.
    return min(exp(np.interp(0, rising, rates)), _ceiling(probes))


def _ceiling(probes: Sequence[Probe]) -> float:
    return _HEADROOM * max(probe.served for probe in probes)


def _resampled(probe: Probe, chance: np.random.Generator) -> NDArray[np.float64]:
    blocks = np.array_split(probe.strains, min(_BLOCKS, len(probe.strains)))
    return np.concatenate([blocks[at] for at in chance.integers(len(blocks), size=len(blocks))])
