"""What every kind of load can do: pace a pass, say when to stop, and read its own samples."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol

from specctl.common.findings import Finding, note
from specctl.experiment.estimate import Estimate
from specctl.experiment.pacing import Arrivals, Pacing, PassPlan, UnderWay
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Pass, Samples
from specctl.experiment.service import Service
from specctl.experiment.setting import Setting
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload
from specctl.loads import sampling
from specctl.loads.attainment import attainment, attainment_interval, binding_limit
from specctl.loads.runaways import runaway_findings

Boots = Sequence[Samples]  # one for each boot of a trial, holding all its passes
Enough = Callable[[Answer], bool]  # whether to cut short an answer that is still coming
Turns = Sequence[Callable[[], bytes]]  # Each body is made only when it is due.
# Gets the number of measured requests sent, and the answers up to the first that is still open.
# A batch gives all that have ended.
Wanted = Callable[[int, Sequence[Answer]], bool]

_MOST_UNANSWERED = 0.05  # the share of requests that may fail, where no `slo` says


class Send(Protocol):
    def __call__(self, body: bytes, is_enough: Enough | None = None, /) -> Awaitable[Answer]: ...


class Bodies(Protocol):
    """The requests of a pass. Numbers past the last prompt go round again."""

    conversations: list[range]
    most_tokens: int | None  # the largest `max_tokens`, if every request has one

    def turns_of(self, conversation: int) -> list[int]: ...

    def turns_after(self, index: int) -> list[int]: ...

    def __call__(self, index: int, max_tokens: int | None = None) -> bytes: ...

    def continued(self, index: int, token_ids: Sequence[int], tokens: int) -> bytes: ...


@dataclass(frozen=True)
class Traffic:
    """What pacing one pass takes. It hides HTTP, so a pass also runs in simulated time."""

    send: Send
    bodies: Bodies
    number: int  # of the pass, from 1
    wanted: Wanted
    at_edge: Callable[[], Coroutine[Any, Any, None]]  # called as the measured span begins and ends
    pacing: Pacing | None = None
    under_way: Sequence[UnderWay] = ()
    most_chunks: int | None = None

    @property
    def prompts(self) -> int:
        return self.bodies.conversations[-1].stop


@dataclass(frozen=True)
class Paced:
    """What came of one pass."""

    answers: list[Answer]  # of the measured requests
    seconds: float  # as `Pass.seconds`
    unmeasured: int = 0
    unmeasured_errors: list[str] = field(default_factory=list)
    arrivals: Arrivals | None = None
    is_in_order: bool = True  # whether the answers are those of the prompts, from the first on


class Rule(Protocol):
    """Decides how many passes a trial gets, and how long each is. The caller fills `passes`."""

    passes: list[Pass]

    def wants_pass(self) -> bool: ...

    def next_pass(self, prompts: Sequence[Request]) -> PassPlan: ...

    def wants_request(self, sent: int, answers: Sequence[Answer]) -> bool: ...


@dataclass(frozen=True)
class Context:
    """What a stopping rule may know beyond its own passes."""

    prompts: Sequence[Request]
    seconds: Callable[[], float]  # since the trial's first pass began
    # Waits for the baseline's passes, if it runs in parallel. A baseline itself gets none.
    baseline: Callable[[], Sequence[Pass]] = tuple
    original: Sequence[Pass] = ()  # of the trial that is being reproduced
    # For a setting that changes its N with the batch: the largest that drafts as this load does.
    drafts_alike_up_to: float | None = None
    kv_cache_tokens: int | None = None  # of all the server's engines
    round: int = 1
    is_scan: bool = False  # It only chooses an N, and measures on where that choice is close.


@dataclass(frozen=True)
class Load(ABC):
    workload: Workload

    # A speed-up is the ratio of this figure.
    figure: ClassVar[Literal["tokens_per_s", "tokens_per_user_s", "max_rate"]] = "tokens_per_s"
    drift_factor: ClassVar[float] = 1  # how much this load magnifies a slow boot
    is_capacity: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return self.workload.load_label

    @abstractmethod
    def rule(self, context: Context) -> Rule: ...

    @abstractmethod
    async def pace(self, traffic: Traffic) -> Paced: ...

    def standing(self, boots: Boots) -> Samples:
        """The pooled samples that a trial's figures describe."""
        return replace(boots[0], passes=[one for boot in boots for one in boot.passes])

    def times_timed(self, samples: Samples) -> int:
        """On how many occasions one boot was timed. Passes in a row share one, and its drift."""
        return 1

    def comparable(self, samples: Samples) -> Samples:
        """One boot's passes over the same first prompts as any other trial's."""
        return samples

    def speed(self, boots: Boots) -> Estimate | None:
        """The load's `figure`, with sampling error only. None if the server did not cope."""
        return sampling.throughput(self._timed(boots), None, self.workload.at_once)

    def speed_ratio(self, ours: Boots, theirs: Boots) -> Estimate | None:
        """Paired by prompt, so that what both sides share cancels."""
        return sampling.throughput(self._timed(ours), self._timed(theirs), self.workload.at_once)

    def service(self, boots: Boots, slo: Slo | None) -> Service:
        samples, slo = self.standing(boots), self.workload.slo or slo
        passes, sent = samples.passes, sum(len(one.tokens) for one in samples.passes)
        if slo is None:
            drops_requests = sum(one.unanswered for one in passes) > _MOST_UNANSWERED * sent
            return Service(slo_met=False if drops_requests else None)
        share = attainment(passes, slo)
        return Service(
            slo_met=share >= slo.share,
            slo_attainment=share,
            goodput=share * sent / sum(one.seconds for one in passes),
            binding_limit=binding_limit(passes, slo),
        )

    def findings(self, boots: Boots, setting: Setting, slo: Slo | None) -> Iterator[Finding]:
        samples, slo = self.standing(boots), self.workload.slo or slo
        passes = samples.passes
        yield from runaway_findings(samples)
        if slo is None or any(one.is_overloaded for one in passes):
            return
        low, high = attainment_interval(passes, slo)
        if low < slo.share <= high:
            requests = sum(len(one.tokens) for one in passes)
            message = (
                f"{requests} requests are too few to tell whether {slo.percentile:g}% meet the "
                f"`slo`. The true share may be {low:.1%} to {high:.1%}."
            )
            yield note("slo-uncertain", message, "Raise load.prompts to measure more of them.")

    def precision_findings(self, ratio: Estimate, boots: Boots) -> Iterator[Finding]:
        """Why a ratio from `speed_ratio` is less precise than the recipe asked."""
        yield from ()

    def _timed(self, boots: Boots) -> sampling.Rounds:
        return [boot.passes for boot in boots]

    def _shortfall(self, ratio: Estimate, boots: Boots, leeway: float = 1) -> str | None:
        precision, half_width = self.workload.precision, ratio.half_width()
        if not precision or not ratio.interval() or half_width <= leeway * precision:
            return None
        reached, asked = f"{half_width:.0%}", f"{precision:.0%}"
        if reached == asked:
            return None
        return (
            f"After {self.standing(boots).prompts} prompts, sampling error alone leaves the "
            f"speed-up uncertain by {reached}, but load.precision asks for {asked}."
        )
