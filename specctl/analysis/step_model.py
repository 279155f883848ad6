"""Predict the speed-up of an untried proposal length N on one workload.

Speed-up is accepted length divided by the cost of a step, in baseline steps. The per-position
acceptance curve gives the first at any N. The second is known only where N was measured, so it
is a Gaussian process: a fixed part plus a part per proposed token, times a random walk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

# What one more token adds to a step, as a share of the fixed part: anything from nearly free
# (memory-bound) to a whole step (compute-bound), with no order of magnitude preferred.
_TOKEN_COSTS = np.geomspace(0.02, 1.0, 24)
# Graph sizes and kernel choices bend the cost: allow 5% per doubling of the tokens verified.
_ROUGHNESS = 0.05
# A block draft's acceptance at one position also moves with the block's length, by about as much.
_BLOCK_DRIFT = 0.05
# Tokens credited to positions that were never measured may be off by a quarter.
_TAIL_SD = 0.25
# The decay is read from a few positions, since the last alone is the noisiest.
_TAIL_POSITIONS = 3
# Stand-ins for what a measurement did not report: a repeatable benchmark, a middling draft.
_DEFAULT_NOISE = 0.01
_DEFAULT_CURVE = (0.75,)


@dataclass(frozen=True)
class Observation:
    """One proposal length measured on one workload."""

    n: int
    speedup: float
    """Throughput divided by the baseline's."""
    per_position: tuple[float, ...]
    """Unconditional acceptance at each position; accepted length is 1 plus the sum."""
    noise: float | None = None
    """Relative standard error of `speedup`, when known."""
    allowed: bool = True
    """False if it broke a latency limit: it informs the model but cannot be recommended."""

    @property
    def usable(self) -> bool:
        """Whether it has a throughput to learn from."""
        return 0 < self.speedup < math.inf


@dataclass(frozen=True)
class Forecast:
    """A log-normal belief about a speed-up: `sd` is the standard deviation of its logarithm."""

    speedup: float
    sd: float


def accepted_length(n: int, curve: Sequence[float]) -> float:
    """Tokens per step at `n`: the curve cut short, or continued at its final rate of decay."""
    points = (1.0, *curve)
    span = min(_TAIL_POSITIONS, len(curve))
    last = points[-1]
    decay = (last / max(points[-1 - span], last)) ** (1 / span) if span and last > 0 else 0.0
    return sum(points[: n + 1]) + last * sum(decay**k for k in range(1, n - len(curve) + 1))


def forecast(n: int, seen: Sequence[Observation], *, parallel: bool) -> Forecast:
    """The belief about `n`, given at least one usable observation of the workload."""
    seen = [o for o in seen if o.usable]
    if not seen:
        raise ValueError("a prediction needs at least one measured speed-up")
    # One curve serves every N. Its errors at other measured N (a block draft's drift, the steps
    # in which ngram had no draft) then land in the cost, where interpolation corrects them.
    curve = max((o.per_position for o in seen), key=len) or _DEFAULT_CURVE
    length = accepted_length(n, curve)
    log_cost, variance = _log_cost(n, seen, curve, parallel)
    unmeasured = length - accepted_length(min(n, max(o.n for o in seen)), curve)
    variance += (_TAIL_SD * unmeasured / length) ** 2
    return Forecast(length / math.exp(log_cost), math.sqrt(variance))


def _log_cost(
    n: int, seen: Sequence[Observation], curve: Sequence[float], parallel: bool
) -> tuple[float, float]:
    """Posterior mean and variance of the logarithm of a step's cost at `n`."""
    ns = np.array([*(o.n for o in seen), 0, n])  # N = 0 is the fixed part
    y = np.log([accepted_length(o.n, curve) / o.speedup for o in seen])
    k = len(seen)
    walk = (_ROUGHNESS**2 + (_BLOCK_DRIFT**2 if parallel else 0.0)) / math.log(2)
    # The level is left free (variance 100): speculation's overhead can exceed a whole step.
    cov = 100.0 + walk * np.log1p(np.minimum.outer(ns, ns))
    measured = cov[:k, :k] + np.diag([_noise(o) ** 2 for o in seen])
    weights = np.linalg.solve(measured, cov[:k, k:])
    fixed_variance, variance = np.diag(cov[k:, k:] - cov[k:, :k] @ weights)

    # One row per token cost: its line, bent to pass through the measurements.
    lines = np.log1p(np.outer(_TOKEN_COSTS, ns))
    residuals = y - lines[:, :k]
    fixed, means = (lines[:, k:] + residuals @ weights).T
    # Weigh each by how little it had to bend, and by the chance that its fixed part covers a
    # baseline step, as it must (unless a measured step was itself cheaper than that).
    fit = -np.sum(residuals * np.linalg.solve(measured, residuals.T).T, axis=1) / 2
    fit += log_ndtr((fixed - min(0.0, y.min())) / math.sqrt(fixed_variance))
    belief = np.exp(fit - fit.max())
    mean = np.average(means, weights=belief)
    return float(mean), float(variance + np.average((means - mean) ** 2, weights=belief))


def _noise(seen: Observation) -> float:
    if seen.noise is None or not math.isfinite(seen.noise):
        return _DEFAULT_NOISE
    return max(seen.noise, 1e-3)  # the floor keeps exact repeats of one N solvable
