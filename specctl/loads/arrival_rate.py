"""An arrival rate: requests come at random, whether or not the server keeps up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from specctl.common.findings import Finding, note, warning
from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import Pacing, PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass, Samples
from specctl.experiment.service import RatePoint, Service
from specctl.experiment.setting import Setting
from specctl.experiment.slo import USUAL_PERCENTILE, Slo
from specctl.experiment.workload import Workload
from specctl.loads.attainment import latency_quantiles
from specctl.loads.base import Boots, Context, Load, Paced, Rule, Traffic
from specctl.loads.open_loop import OpenLoop
from specctl.loads.sampling import Rounds

_USUAL_PRECISION = 0.03
_REQUESTS, _MOST_REQUESTS = 500, 20_000
_MISSES = 25  # A count of so many is known to within a fifth.
_LATE_SECONDS = 0.05  # A shorter delay in sending is not reported,
_LATE_SHARE = 0.1  # and neither is one below this share of the median time to the first token.
_QUEUES_VARY = 2  # Queues are noisy, so the interval may be this many times `precision`.


@dataclass(frozen=True)
class ArrivalRate(Load):
    figure = "tokens_per_user_s"
    drift_factor = 1.5  # A slower boot also holds more requests, which slows it further.

    def rule(self, context: Context) -> Rule:
        return GivenRate(self.workload, context.baseline())

    async def pace(self, traffic: Traffic) -> Paced:
        assert traffic.pacing, "the rule of a rate gives every pass its pacing"
        bodies = traffic.bodies
        loop = OpenLoop(
            lambda number: [partial(bodies, index) for index in bodies.turns_of(number)],
            traffic.prompts / len(bodies.conversations),
            traffic.pacing,
            self.workload.seed << 16 | traffic.pacing.draw,
            lambda: traffic.wanted(0, []),
            traffic.at_edge,
        )
        answers = await loop(traffic.send)
        unmeasured = len(loop.backlog.sent) - len(answers)
        return Paced(answers, loop.seconds, unmeasured, [], loop.arrivals, loop.is_in_order)

    def speed(self, boots: Boots) -> Estimate | None:
        """In an overload it falls for as long as the overload lasts, so there is none."""
        return None if _is_overloaded(boots) else super().speed(boots)

    def speed_ratio(self, ours: Boots, theirs: Boots) -> Estimate | None:
        return None if _is_overloaded([*ours, *theirs]) else super().speed_ratio(ours, theirs)

    def service(self, boots: Boots, slo: Slo | None) -> Service:
        """An overload misses whatever the limits are."""
        point = rate_point(self.standing(boots).passes, self.workload.slo)
        own = {"rate": self.workload.rate, "overloaded": point.overloaded, "curve": [point]}
        missed = {"slo_met": False, "binding_limit": "throughput"} if point.overloaded else {}
        return super().service(boots, slo).model_copy(update=own | missed)

    def findings(self, boots: Boots, setting: Setting, slo: Slo | None) -> Iterator[Finding]:
        yield from arrival_findings(self.standing(boots))
        yield from super().findings(boots, setting, slo)

    def precision_findings(self, ratio: Estimate, boots: Boots) -> Iterator[Finding]:
        if message := self._shortfall(ratio, boots, _QUEUES_VARY):
            yield note("imprecise", message, "Raise load.max_seconds, or lower load.precision.")

    def _timed(self, boots: Boots) -> Rounds:
        """The rate decides the throughput, so time counts as the users spent it."""
        return [
            [one.model_copy(update={"seconds": sum(filter(None, one.latency))}) for one in passes]
            for passes in super()._timed(boots)
        ]


def _is_overloaded(boots: Boots) -> bool:
    return any(one.is_overloaded for boot in boots for one in boot.passes)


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
            seconds=workload.time_limit,
            draw=len(self.passes) + 1,
            is_fixed=is_fixed,
            lead_in=sum(p.arrivals.lead_in for p in theirs if p.arrivals and not p.is_overloaded),
        )
        return PassPlan(workload, prompts, pacing)


def rate_point(passes: Sequence[Pass], slo: Slo | None) -> RatePoint:
    samples, asked = Samples(passes, False, None), passes[0].arrivals
    share = slo.share if slo else USUAL_PERCENTILE / 100
    is_overloaded = any(one.is_overloaded for one in passes)
    return RatePoint(
        rate=asked.rate if asked and is_overloaded else samples.requests_per_s,
        overloaded=is_overloaded,
        tokens_per_s=samples.tokens_per_s,
        tokens_per_user_s=samples.tokens_per_user_s,
        latencies=latency_quantiles(passes, share),
    )


def arrival_findings(samples: Samples) -> Iterator[Finding]:
    passes = samples.passes
    arrivals = [one.arrivals for one in passes if one.arrivals]
    if any(one.is_overloaded for one in arrivals):
        served = min(one.served_per_s for one in arrivals)
        message = (
            f"The server was overloaded: it served {served:.3g} of {arrivals[0].rate:.3g} "
            "requests per second."
        )
        fix = "Its figures describe the overload. `rate: max` finds what it can sustain."
        yield note("overloaded", message, fix)
    elif any(one.is_unsettled for one in arrivals):
        message = "The number of open requests grew until the pass ended, so it may be overloaded."
        yield warning(
            "overloaded", message, "Raise load.max_seconds, or load.prompts if it is set."
        )
    late = max(one.late_seconds for one in arrivals)
    first_token = median([first for _, first, _ in samples.requests] or [0])
    if late > max(_LATE_SECONDS, _LATE_SHARE * first_token):
        message = f"The load client sent some requests {1000 * late:.0f} ms late."
        fix = "That delay counts as the server's latency. Free a CPU core, or lower the rate."
        yield warning("client-saturated", message, fix)
    if errors := [text for one in passes for text in one.errors]:
        sent = sum(len(one.tokens) for one in passes)
        message = (
            f"{len(errors)} of {sent} requests failed, and count as missing the `slo`: {errors[0]}"
        )
        yield warning("requests-failed", message, "See the server's log.")
