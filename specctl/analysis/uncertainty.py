"""How far a speed-up may be from the one that all of the dataset would give, on other boots.

Three things move it: which prompts were drawn, noise in time, and drift between boots. All work is
on the logarithm of the ratio.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, log, sqrt
from statistics import variance

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from specctl.experiment.machine import Readback
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.workload import Workload

# One boot cannot show how boots differ, so this standard deviation is assumed until rounds show
# more. A server on a CPU shares its cores, caches and memory bus with everything else.
_GPU_DRIFT, _CPU_DRIFT = 0.02, 0.10
# With these degrees of freedom for it, benchmarks/interval_coverage.py meets its target.
_FREEDOM_OF_ONE_ROUND, _FREEDOM_OF_SEVERAL = 20, 8
_AT_A_RATE = 1.5
_MOST_BLOCKS, _FEWEST_BLOCKS = 24, 6

Totals = NDArray[np.float64]  # a row for each prompt: its tokens, and its seconds


@dataclass(frozen=True)
class Error:
    """A variance, and the degrees of freedom with which it is known."""

    variance: float
    freedom: float

    def __add__(self, other: "Error") -> "Error":
        total = self.variance + other.variance
        doubt = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Error(total, total**2 / doubt if doubt else self.freedom)  # Welch-Satterthwaite

    @property
    def reach(self) -> float:
        """Half of the 95% interval."""
        return float(stdtrit(self.freedom, 0.975)) * sqrt(self.variance)

    def around(self, ratio: float) -> tuple[float, float]:
        return ratio * exp(-self.reach), ratio * exp(self.reach)


def by_prompt(passes: Sequence[Pass], under_way: Sequence[Answer] = ()) -> Totals:
    rows = [list(zip(one.tokens, one.latency, strict=True)) for one in passes]
    rows.append([(answer.tokens, answer.latency) for answer in under_way])
    totals = np.zeros((max(map(len, rows)), 2))
    for row in filter(None, rows):
        totals[: len(row)] += np.nan_to_num(np.array(row, dtype=float))
    return totals


def by_conversation(totals: Totals, turns: Sequence[int]) -> Totals:
    """Conversations are what is drawn, and the turns of one are alike."""
    starts = [at for at, turn in enumerate(turns[: len(totals)]) if turn == 1]
    return np.add.reduceat(totals, starts) if starts else totals


def drawn(passes: Sequence[Pass]) -> Totals:
    return by_conversation(by_prompt(passes), max((one.turns for one in passes), key=len))


def prompt_error(ours: Totals, theirs: Totals | None, concurrency: int) -> Error | None:
    """A jackknife that leaves a prompt out on both sides, so that what they share cancels.

    Requests that were open together share their batches, so blocks of neighbours are left out as
    well, and the wider result counts. Without `theirs`, it is the error of our throughput.
    """
    sides = [ours] if theirs is None else [ours, theirs[: len(ours)]]
    if min(map(len, sides)) < 2:
        return None
    errors = [_jackknife(sides, 1)]
    block = max(concurrency, len(ours) // _MOST_BLOCKS)
    if block > 1 and min(map(len, sides)) >= _FEWEST_BLOCKS * block:
        errors.append(_jackknife(sides, block))
    return max(errors, key=lambda error: error.variance)


def pass_error(passes: Sequence[Pass]) -> Error | None:
    """From how whole passes of one boot differ: a slow spell slows all its requests alike."""
    whole = [log(one.tokens_per_s) for one in passes if len(one.tokens) == len(passes[0].tokens)]
    return Error(variance(whole) / len(whole), len(whole) - 1) if len(whole) > 1 else None


def sampling_error(ours: Sequence[Pass], theirs: Sequence[Pass], concurrency: int) -> Error | None:
    """All that measuring one boot of each for longer could narrow."""
    prompts = prompt_error(drawn(ours), drawn(theirs) if theirs else None, concurrency)
    parts = [part for part in (prompts, pass_error(ours), pass_error(theirs)) if part]
    return sum(parts[1:], parts[0]) if parts else None


def assumed_drift(server: Readback, workload: Workload | None = None) -> float:
    """At a rate, a slower boot also holds more requests, which slows it further."""
    drift = _CPU_DRIFT if server.device == "cpu" else _GPU_DRIFT
    return _AT_A_RATE * drift if workload and workload.rate else drift


def drift_error(log_ratios: Sequence[float], drift: float) -> Error:
    """From each round's ratio. A few rounds can agree by chance, so `drift` is the least."""
    rounds, assumed = len(log_ratios), 2 * drift**2
    if rounds == 1:
        return Error(assumed, _FREEDOM_OF_ONE_ROUND)
    seen = variance(log_ratios)
    return Error(max(seen, assumed) / rounds, rounds - 1 if seen > assumed else _FREEDOM_OF_SEVERAL)


def _jackknife(sides: Sequence[Totals], block: int) -> Error:
    starts = np.arange(len(sides[0]) // block) * block
    shifts = np.zeros(len(starts))
    for sign, side in zip((1, -1), sides, strict=False):
        parts = np.add.reduceat(side, starts[starts < len(side)])
        rest = np.maximum(1 - parts / np.maximum(side.sum(axis=0), 1e-12), 1e-9)
        shifts[: len(parts)] += sign * np.log(rest[:, 0] / rest[:, 1])
    squares, groups = (shifts - shifts.mean()) ** 2, len(shifts)
    # A few long answers can carry most of the variance, which is then less well known.
    kurtosis = groups * (squares**2).sum() / squares.sum() ** 2 if squares.sum() > 1e-24 else 1
    freedom = min(groups - 1, 2 * groups / max(kurtosis - 1, 1e-9))
    return Error(float(squares.sum()) * (groups - 1) / groups, float(freedom))
