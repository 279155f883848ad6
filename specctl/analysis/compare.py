"""Is B better than A? The one rule behind speed-ups, `diff`, the gate, variants and `reproduce`.

B is `better` or `worse` if the change is beyond the margin and its interval excludes no change.
It is the `same` if the change is within the margin and its interval rules out twice the margin.
"""

from dataclasses import dataclass
from math import ceil, hypot, inf, log
from typing import Literal

from specctl.analysis.drift import drift_error, drift_in_a_scan, host_error
from specctl.analysis.metrics import Metric
from specctl.analysis.trials import Trial
from specctl.experiment.estimate import CONFIDENCE, Estimate

MARGIN = 0.05  # the change in speed that matters, unless the user names another
USUAL_ROUNDS = 3

Verdict = Literal["better", "same", "worse", "unknown"]


@dataclass(frozen=True)
class Comparison:
    """One figure of two trials."""

    sampled: Estimate  # B over A, with the error that comes from prompts and from noise in time
    drift: Estimate  # the error that comes from boots
    rounds: int  # of the side that has fewer
    margin: float
    lower_is_better: bool = False
    confidence: float = CONFIDENCE

    @property
    def estimate(self) -> Estimate:
        return self.sampled * self.drift

    @property
    def ratio(self) -> float:
        return self.sampled.value

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.estimate.interval(self.confidence)

    @property
    def gain(self) -> float:
        """The change as a fraction of A's figure, positive where B is better."""
        return self._as_gain(self.ratio)

    @property
    def verdict(self) -> Verdict:
        least, most = self._gain_interval
        if self.gain > self.margin and least > 0:
            return "better"
        if self.gain < -self.margin and most < 0:
            return "worse"
        return "same" if self.is_no_worse and self.is_no_better else "unknown"

    @property
    def is_no_worse(self) -> bool:
        """Whether a loss that matters is ruled out: a test of non-inferiority."""
        return self.gain >= -self.margin and self._gain_interval[0] >= -2 * self.margin

    @property
    def is_no_better(self) -> bool:
        return self.gain <= self.margin and self._gain_interval[1] <= 2 * self.margin

    def rounds_to_settle(self) -> int | None:
        """About how many rounds show whether B is worse. None if it needs more prompts instead."""
        if self.interval is None:
            return USUAL_ROUNDS
        if self.gain < -self.margin:
            half_width = abs(log(self.ratio))
        else:
            limit = 1 + 2 * self.margin if self.lower_is_better else max(1 - 2 * self.margin, 0.01)
            half_width = min(abs(log(limit / self.ratio)), abs(log(limit)))
        scale = (half_width / self.estimate.half_width(self.confidence)) ** 2
        room = scale * self.estimate.variance - self.sampled.variance
        if room <= 0:
            return None
        if self.rounds < USUAL_ROUNDS:
            return USUAL_ROUNDS  # Until then, most of the drift is only assumed.
        return max(self.rounds + 1, ceil(self.rounds * self.drift.variance / room))

    @property
    def _gain_interval(self) -> tuple[float, float]:
        low, high = map(self._as_gain, self.interval or (-inf, inf))
        return min(low, high), max(low, high)

    def _as_gain(self, ratio: float) -> float:
        return 1 - ratio if self.lower_is_better else ratio - 1


def compare(
    a: Trial, b: Trial, metric: Metric, margin: float = 0, confidence: float = CONFIDENCE
) -> Comparison | None:
    """None where a side has no such figure, as when it is overloaded."""
    if not (a.is_measured and b.is_measured) or (sampled := metric.ratio(a, b)) is None:
        return None
    rounds = min(len(a.boots), len(b.boots))
    drift = _drift(a, b, metric) * (host_error(a, b) if metric.is_timed else Estimate(1))
    return Comparison(sampled, drift, rounds, margin, metric.lower_is_better, confidence)


def _drift(a: Trial, b: Trial, metric: Metric) -> Estimate:
    """Each side's boots show its own drift, which gives twice the degrees of freedom of pairs.

    Rounds are paired only where their two sides have much in common, so that it cancels: the
    arrivals of a search for capacity, or the other traffic on running servers.
    """

    def ratios(references: list[Trial], trial: Trial) -> list[float]:
        if len(trial.boots) == 1:
            return [1]
        found = map(metric.ratio, references, trial.each_round())
        return [ratio.value for ratio in found if ratio] or [1]

    if a.shares_a_scan_with(b):
        return Estimate(1, sum(min(metric.drift(t), drift_in_a_scan(t)) ** 2 for t in (a, b)))
    if a.took_turns_with(b) and (b.load.is_capacity or b.setting.url):
        return drift_error(ratios(a.each_round(), b), hypot(metric.drift(a), metric.drift(b)))
    first, second = (drift_error(ratios([t] * len(t.boots), t), metric.drift(t)) for t in (a, b))
    return first * second
