"""Choose which proposal length N to boot next, and when to stop."""

import math
from collections.abc import Hashable, Mapping, Sequence
from statistics import NormalDist, fmean

from specctl.analysis.step_model import Forecast, Observation, forecast

__all__ = ["MIN_GAIN", "Observation", "Sweeps", "next_n", "predict"]

Sweeps = Mapping[Hashable, Sequence[Observation]]
"""One entry per workload; one boot reveals one N on all of them."""

MIN_GAIN = 0.003
"""The expected gain in throughput that pays for a boot: the mean loss that we accept."""

# Published sweeps mostly peak at 3 to 5 for sequential drafts and 7 to 11 for block drafts.
# Start at the top of the first, as a long curve also predicts the shorter ones, and at the
# bottom of the second, as many block drafts are trained on blocks of 8.
_FIRST_SEQUENTIAL = 5
_FIRST_PARALLEL = 7


def next_n(
    allowed: Sequence[int], sweeps: Sweeps, *, parallel: bool, min_gain: float = MIN_GAIN
) -> int | None:
    """The untried N with the most expected gain, or None when none is worth a boot.

    Gains are averaged over the workloads, and ties go to the smaller N. `parallel` is true for
    drafts that propose a block in one pass.
    """
    tried = {o.n for seen in sweeps.values() for o in seen}
    untried = sorted(set(allowed) - tried)
    if not untried:
        return None
    workloads = [usable for seen in sweeps.values() if (usable := [o for o in seen if o.usable])]
    if not workloads:
        first = _FIRST_PARALLEL if parallel else _FIRST_SEQUENTIAL
        return min(untried, key=lambda n: abs(n - first))
    gains = {n: fmean(_gain(n, seen, parallel) for seen in workloads) for n in untried}
    best = max(untried, key=gains.__getitem__)
    return best if gains[best] >= min_gain else None


def predict(n: int, seen: Sequence[Observation], *, parallel: bool) -> float:
    """The predicted speed-up of `n` on one workload; ValueError if nothing was measured."""
    return forecast(n, seen, parallel=parallel).speedup


def _gain(n: int, seen: Sequence[Observation], parallel: bool) -> float:
    """The expected relative gain from booting `n`, counting only gains within a latency limit."""
    belief = forecast(n, seen, parallel=parallel)
    passed = [o for o in seen if o.allowed]
    broke = [o for o in seen if not o.allowed]
    # Not speculating is always an answer, so there is nothing to gain below 1.
    incumbent = max([1.0, *(o.speedup for o in passed)])
    gain = _expected_improvement(belief, incumbent)
    if not broke:
        return gain

    # The kind of limit is not known here, so average over those that explain what was seen.
    explanations = []
    # A limit on the time of a step caps N, anywhere between the last pass and the first failure.
    low, high = max((o.n for o in passed), default=0), min(o.n for o in broke)
    if low < high:
        explanations.append(gain * min(max((high - n) / (high - low), 0.0), 1.0))
    # A limit on the time per token is met only by something faster than every failure.
    floor = max(o.speedup for o in broke)
    if all(o.speedup > floor for o in passed):
        explanations.append(_expected_improvement(belief, max(incumbent, floor)))
    return fmean(explanations) if explanations else gain * len(passed) / len(seen)


def _expected_improvement(belief: Forecast, incumbent: float) -> float:
    z = math.log(belief.speedup / incumbent) / belief.sd
    normal = NormalDist()
    return belief.sd * (z * normal.cdf(z) + normal.pdf(z))
