"""The passes of a trial at an arrival rate: at a given one, or in search of the highest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from specctl.analysis.attainment import strains
from specctl.analysis.capacity import Probe, capacity_of, probes_of, saturation
from specctl.experiment.pacing import Pacing, PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload

MOST_PROBES = 8
_USUAL_PRECISION, _USUAL_SECONDS = 0.03, 300
_REQUESTS, _MISSES, _MOST_REQUESTS = 500, 25, 20_000
_BATCH, _ALONE = 64, 12  # prompts
_STEP = 3  # between probes, until the limits have been both met and missed
_BACK_OFF = 0.65  # of what was served, where that missed the limits
_STRIDE, _CLOSE = 1.25, 1.6
_FEWEST_TO_GIVE_UP = 4  # probes
_AS_IF_ALONE = 0.15  # open requests; below that, a lower rate is no faster
_LONGER = 2  # each close probe, than the longest before it
_LIFETIMES = 3  # of the slowest answer; half of a probe may go to filling the server
_LEEWAY = 1.5  # times the precision; drift between boots is wider anyway


def requests_for(workload: Workload) -> int:
    """Enough that a pass at the very limit holds some tens of misses."""
    usual = max(_REQUESTS, _MISSES / (1 - workload.slo.share) if workload.slo else 0)
    finer = (_USUAL_PRECISION / (workload.precision or _USUAL_PRECISION)) ** 2
    return round(min(usual * finer, _MOST_REQUESTS))


@dataclass
class GivenRate:
    workload: Workload
    baseline: Sequence[Pass]  # empty for a baseline itself
    passes: list[Pass] = field(default_factory=list)

    def wants_pass(self) -> bool:
        is_overloaded = any(one.is_overloaded for one in self.passes)
        return len(self.passes) < (self.workload.repeats or 1) and not is_overloaded

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        return True

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        """A candidate's first measured request is the same arrival as its baseline's."""
        workload, theirs = self.workload, self.baseline[len(self.passes) :][:1]
        is_fixed = bool(workload.repeats or workload.every_prompt)
        pacing = Pacing(
            rate=float(workload.rate or 0),
            requests=len(prompts) if is_fixed else requests_for(workload),
            seconds=workload.max_seconds or _USUAL_SECONDS,
            is_fixed=is_fixed,
            lead_in=sum(p.arrivals.lead_in for p in theirs if p.arrivals and not p.is_overloaded),
        )
        return PassPlan(workload, prompts, pacing)


@dataclass
class RateSearch:
    """First a batch, which gives answers to check and a rate to start from. Then probes."""

    workload: Workload
    slo: Slo
    seconds: Callable[[], float]  # since the trial's first pass began
    passes: list[Pass] = field(default_factory=list)

    def wants_pass(self) -> bool:
        probes = self._probes
        if not probes:
            return True
        if len(probes) >= MOST_PROBES or self._misses_alone:
            return False
        found = capacity_of(probes)
        if found is None:
            lightest = min(probes, key=lambda probe: probe.offered)
            has_time = len(probes) < _FEWEST_TO_GIVE_UP or self._seconds_left > 0
            return has_time and (lightest.is_overloaded or lightest.at_once > _AS_IF_ALONE)
        if not found.is_bounded:
            return True
        is_precise = found.error.reach <= _LEEWAY * (self.workload.precision or _USUAL_PRECISION)
        return not is_precise and (self._seconds_left > 0 or not _is_close(probes))

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        return True

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        workload, probes = self.workload, self._probes
        if not self.passes:
            return self._closed_loop(prompts[:_BATCH], workload.at_once)
        if len(probes) == len(self.passes) - 1 == 2 and not any(one.is_met for one in probes):
            return self._closed_loop(prompts[:_ALONE], 1)
        requests = requests_for(workload) // 2
        left = max(self._seconds_left, self._limit / 4)
        seconds = left / (MOST_PROBES - len(probes))
        if is_close := _is_close(probes):
            requests = min(_LONGER * max(len(one.misses) for one in probes), _MOST_REQUESTS)
        if not all(probe.is_met for probe in probes):
            seconds = max(seconds, min(left, _LIFETIMES * _slowest_answer(probes)))
        pacing = Pacing(
            self._next_rate(), requests, seconds if is_close else seconds / 2, slo=self.slo
        )
        return PassPlan(workload, self._further(prompts), pacing)

    @property
    def _probes(self) -> list[Probe]:
        return probes_of(self.passes, self.slo)

    @property
    def _limit(self) -> float:
        return self.workload.max_seconds or _USUAL_SECONDS

    @property
    def _seconds_left(self) -> float:
        return self._limit - self.seconds()

    @property
    def _misses_alone(self) -> bool:
        """Whether many requests miss the limits even with the server to themselves."""
        alone = [strains(one, self.slo) for one in self.passes[1:] if not one.arrivals]
        return any((one > 1).mean() > 2 * (1 - self.slo.share) + 0.2 for one in alone)

    def _next_rate(self) -> float:
        if not (probes := self._probes):
            batch = self.passes[0]
            slots = min(self.workload.at_once, len(batch.tokens))
            rate = slots * len(batch.tokens) / sum(filter(None, batch.latency))
            return rate * (_STEP if (strains(batch, self.slo) <= 1).mean() > 0.9 else _BACK_OFF)
        found = capacity_of(probes)
        if found is None:
            lowest = min(probes, key=lambda probe: probe.offered)
            if any(probe.is_met for probe in probes):  # It may have been luck.
                return _BACK_OFF * min(probe.rate for probe in probes if not probe.is_met)
            if len(probes) > 2:
                return lowest.offered / _STEP
            return _BACK_OFF * (lowest.served or lowest.offered)
        if not found.is_bounded:
            return _STEP * max(probe.offered for probe in probes)
        met = max(probe.rate for probe in probes if probe.is_met)
        return min(found.crossing, max(saturation(probes), _STRIDE * met))

    def _closed_loop(self, prompts: Sequence[Request], slots: int) -> PassPlan:
        update = {"rate": None, "concurrency": slots, "drain": True}
        return PassPlan(self.workload.model_copy(update=update), prompts)

    def _further(self, prompts: Sequence[Request]) -> list[Request]:
        """Each probe goes on down the list, so that no few prompts decide the answer."""
        start = sum(len(one.tokens) for one in self.passes) % len(prompts)
        while start and (prompts[start].turn or 1) > 1:
            start -= 1
        return [*prompts[start:], *prompts[:start]]


def _is_close(probes: Sequence[Probe]) -> bool:
    """Whether the answer is hemmed in well enough to spend long probes on it."""
    met = max((probe.rate for probe in probes if probe.is_met), default=0)
    missed = [probe.rate for probe in probes if not probe.is_met]
    return min([saturation(probes), *missed]) < _CLOSE * met


def _slowest_answer(probes: Sequence[Probe]) -> float:
    """In seconds, among the probes that met the limits."""
    return max((time or 0 for p in probes if p.is_met for time in p.timed.latency), default=0)
