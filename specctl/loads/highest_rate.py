"""The highest arrival rate that meets the `slo`.

1. The survey's throughput, in a closed loop, is the first guess.
2. Short probes double or halve the rate until the limits have been both met and missed. Then they
   bisect.
3. Sustained passes do the same in small steps, starting from the highest rate that a probe met.

The answer is the highest rate that a sustained pass served within the limits. Probes only steer: a
queue that builds slowly lets them pass at a rate that cannot last.

One search rests on one draw of arrivals and prompts, whose bursts move its answer by about 7%. So
every round draws anew, and a trial's capacity is the geometric mean of its rounds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from math import ceil, inf, log, sqrt
from operator import mul
from statistics import geometric_mean

import numpy as np

from specctl.common.findings import Finding, note, warning
from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import Arrivals, Pacing, PassPlan
from specctl.experiment.request import Request, conversation_ranges
from specctl.experiment.samples import Answer, Pass, Samples
from specctl.experiment.service import Service
from specctl.experiment.setting import Setting
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload
from specctl.loads.arrival_rate import ArrivalRate, arrival_findings, rate_point, requests_for
from specctl.loads.attainment import attainment, binding_limit
from specctl.loads.base import Boots, Context, Load, Paced, Rule, Traffic
from specctl.loads.runaways import runaway_findings
from specctl.loads.sampling import GOLDEN, drawn
from specctl.loads.survey import survey_goes_on, survey_plan
from specctl.methods.flags import parallel_size, whole_number


@dataclass(frozen=True)
class _Stage:
    step: float  # the first one, as a factor
    growth: float  # Each further step in the same direction is longer by this factor.
    resolution: float  # It ends once a rate that met and one that missed are this close.
    most: int  # passes
    time: float  # for each, as a share of `max_seconds`
    requests: float  # the most for each, as a multiple of those of a trial at a given rate


_PROBES = _Stage(step=2, growth=1, resolution=1.2, most=8, time=1 / 20, requests=1)
_SUSTAINED = _Stage(step=1.07, growth=1.07, resolution=1.1, most=8, time=1 / 4, requests=8)
_MISSES = 5  # A sustained pass has enough requests that the `slo` allows so many.
_ALONE = 0.15  # open requests on average, below which a lower rate is no faster
_IMPRECISE = 0.15
_NEARLY_FULL = 0.7  # of max_num_seqs


@dataclass(frozen=True)
class Probe:
    """One pass of a search, short or sustained."""

    timed: Pass
    arrivals: Arrivals
    is_met: bool

    @property
    def offered(self) -> float:
        return self.arrivals.rate

    @property
    def served(self) -> float:
        """A queue that was still growing vouches for no more than the server did."""
        return min(len(self.timed.tokens) / self.timed.seconds, self.arrivals.served_per_s)

    @property
    def has_piled_up(self) -> bool:
        return self.arrivals.is_overloaded or self.arrivals.is_unsettled


def probes_of(passes: Sequence[Pass], slo: Slo) -> list[Probe]:
    def is_met(one: Pass, arrivals: Arrivals) -> bool:
        # A short probe often ends while a sound server is still filling.
        piles_up = arrivals.is_overloaded or (arrivals.is_unsettled and arrivals.is_sustained)
        return arrivals.served_per_s > 0 and not piles_up and attainment([one], slo) >= slo.share

    return [Probe(one, one.arrivals, is_met(one, one.arrivals)) for one in passes if one.arrivals]


def _sustained(probes: Sequence[Probe]) -> list[Probe]:
    return [probe for probe in probes if probe.arrivals.is_sustained]


def _bracket(probes: Sequence[Probe]) -> tuple[Probe | None, Probe | None]:
    """The highest rate that met the limits, and the lowest above it that missed them."""
    by_rate = sorted(probes, key=lambda probe: probe.offered)
    met = next((probe for probe in reversed(by_rate) if probe.is_met), None)
    return met, next((probe for probe in by_rate if not met or probe.offered > met.offered), None)


def _answer(probes: Sequence[Probe]) -> tuple[Probe | None, Probe | None]:
    """The bracket of the sustained passes. If none of them missed, a probe may give the top."""
    met, missed = _bracket(_sustained(probes))
    if met and not missed:
        missed = _bracket([met, *(probe for probe in probes if not probe.is_met)])[1]
    return met, missed


def capacity_of(probes: Sequence[Probe]) -> Estimate | None:
    """Two things are uncertain: where in the bracket the limit lies, and the traffic's luck.

    The work that n Poisson arrivals bring has a relative variance of (1 + CV²) / n, where CV is the
    coefficient of variation of their lengths. A pass that drew less work passes at a higher rate.
    """
    met, missed = _answer(probes)
    if met is None:
        return None
    if missed is None:
        return Estimate(met.served, inf)
    lengths = drawn([met.timed])[:, 0]
    luck = float(np.square(lengths).sum() / lengths.sum() ** 2)
    return Estimate(met.served, luck + log(missed.offered / met.offered) ** 2 / 3)


@dataclass(frozen=True)
class HighestRate(Load):
    figure = "max_rate"
    drift_factor = ArrivalRate.drift_factor
    is_capacity = True

    @property
    def slo(self) -> Slo:
        assert self.workload.slo, "a recipe that asks for the highest rate has limits"
        return self.workload.slo

    def rule(self, context: Context) -> Rule:
        return RateSearch(self.workload, self.slo, context)

    async def pace(self, traffic: Traffic) -> Paced:
        return await ArrivalRate(self.workload).pace(traffic)

    def standing(self, boots: Boots) -> Samples:
        """Of each boot, the pass that confirmed its rate, or else its lightest."""

        def confirming(probes: Sequence[Probe]) -> Pass:
            lightest = min(_sustained(probes) or probes, key=lambda probe: probe.offered)
            return (_answer(probes)[0] or lightest).timed

        return replace(boots[0], passes=[confirming(probes) for probes in self._probes(boots)])

    def comparable(self, samples: Samples) -> Samples:
        return replace(samples, passes=samples.passes[:1])

    def speed(self, boots: Boots) -> Estimate | None:
        found = [capacity_of(probes) for probes in self._probes(boots)]
        return reduce(mul, filter(None, found)) ** (1 / len(found)) if all(found) else None

    def speed_ratio(self, ours: Boots, theirs: Boots) -> Estimate | None:
        mine, others = self.speed(ours), self.speed(theirs)
        return mine / others if mine and others else None

    def service(self, boots: Boots, slo: Slo | None) -> Service:
        standing, capacity = self.standing(boots).passes, self.speed(boots)
        probes = self._probes(boots)
        own = {
            "rate": geometric_mean(one.arrivals.rate for one in standing if one.arrivals),
            "slo_met": capacity is not None,
            "overloaded": any(one.is_overloaded for one in standing),
            "probes": max(map(len, probes)),
            "curve": [rate_point([one.timed], self.slo) for boot in probes for one in boot],
            "max_rate": capacity and capacity.value,
        }
        if missed := _answer(probes[0])[1] or _bracket(probes[0])[1]:
            is_late = attainment([missed.timed], self.slo) < self.slo.share
            is_a_limit = is_late and not missed.arrivals.is_overloaded
            limit = binding_limit([missed.timed], self.slo) if is_a_limit else "throughput"
            own["binding_limit"] = limit
        service = super().service(boots, slo)
        own["goodput"] = capacity and capacity.value * (service.slo_attainment or 0)
        return service.model_copy(update=own)

    def findings(self, boots: Boots, setting: Setting, slo: Slo | None) -> Iterator[Finding]:
        standing, capacity = self.standing(boots), self.speed(boots)
        yield from arrival_findings(standing)
        yield from runaway_findings(standing)
        if capacity is None:
            return
        if not capacity.interval():
            message = "Every rate that was tried met the `slo`, so the server may sustain more."
            yield warning("imprecise", message, "Tighten `slo`, or use real prompts.")
        elif (half_width := capacity.half_width()) > _IMPRECISE:
            message = f"The highest rate is uncertain by {half_width:.0%}."
            yield warning("imprecise", message, "Raise load.max_seconds.")
        slots = whole_number(setting.serve, "max_num_seqs")
        at_once = standing.tokens_per_s / (standing.tokens_per_user_s or inf)
        if slots and at_once > _NEARLY_FULL * slots * parallel_size(setting.serve, "data"):
            message = f"{at_once:.0f} requests were open on average, and max_num_seqs is {slots}."
            yield note("concurrency-capped", message, "Raise max_num_seqs, and it may serve more.")

    def _probes(self, boots: Boots) -> list[list[Probe]]:
        return [probes_of(boot.passes, self.slo) for boot in boots]


@dataclass
class RateSearch:
    workload: Workload
    slo: Slo
    context: Context
    passes: list[Pass] = field(default_factory=list)

    def wants_pass(self) -> bool:
        return not self.passes or self._next_pacing() is not None

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool:
        return bool(self.passes) or survey_goes_on(self.workload, self.context, sent, answers)

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan:
        """Within a round, every setting gets the same prompts and the same arrivals."""
        if not self.passes:
            return survey_plan(self.workload, self.context, prompts)
        conversations, share = conversation_ranges(prompts), GOLDEN * (1 - self.context.round) % 1
        first = conversations[int(len(conversations) * share)].start
        return PassPlan(self.workload, [*prompts[first:], *prompts[:first]], self._next_pacing())

    def _next_pacing(self) -> Pacing | None:
        probes = probes_of(self.passes, self.slo)
        if not probes:
            survey, slots = self.passes[0], self.workload.survey or 1
            mean_latency = sum(filter(None, survey.latency)) / len(survey.tokens)
            return self._pacing(_PROBES, min(slots, len(survey.tokens)) / mean_latency)  # Little
        if sustained := _sustained(probes):
            return self._pacing(_SUSTAINED, _next_rate(_SUSTAINED, sustained))
        if rate := _next_rate(_PROBES, probes):
            return self._pacing(_PROBES, rate)
        met = _bracket(probes)[0]
        return self._pacing(_SUSTAINED, met.offered if met else None)

    def _pacing(self, stage: _Stage, rate: float | None) -> Pacing | None:
        if rate is None:
            return None
        is_sustained = stage is _SUSTAINED
        return Pacing(
            rate,
            requests=round(stage.requests * requests_for(self.workload)),
            seconds=stage.time * self.workload.time_limit,
            draw=self.context.round - 1,
            fewest=ceil(_MISSES / (1 - self.slo.share)) if is_sustained else 0,
            slo=self.slo,
            is_sustained=is_sustained,
        )


def _next_rate(stage: _Stage, probes: Sequence[Probe]) -> float | None:
    met, missed = _bracket(probes)
    if len(probes) >= stage.most:
        return None
    if met and missed:
        is_close = missed.offered <= stage.resolution * met.offered
        return None if is_close else sqrt(met.offered * missed.offered)
    step: float = stage.step * stage.growth ** (len(probes) - 1)
    if met:
        return met.offered * step
    assert missed
    at_once = sum(filter(None, missed.timed.latency)) / missed.timed.seconds
    return missed.offered / step if missed.has_piled_up or at_once > _ALONE else None
