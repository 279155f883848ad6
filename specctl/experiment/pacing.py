"""One pass at an arrival rate: how it is paced, and what became of its traffic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from specctl.common.model import Model
from specctl.experiment.request import Request
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload


@dataclass(frozen=True)
class Pacing:
    rate: float  # requests per second
    requests: int  # to measure
    seconds: float  # after which it makes do with fewer
    draw: int = 0  # Passes with the same draw get the same arrivals, scaled to their rates.
    is_fixed: bool = False  # exactly `requests`, which arrive at exactly `rate` on the whole
    lead_in: int = 0  # the fewest arrivals before the first that is measured
    fewest: int = 0  # requests, however long they take
    is_sustained: bool = True  # False for a short probe of a search
    slo: Slo | None = None  # Once it is clearly missed, the slowest answers are not awaited.


class UnderWay(NamedTuple):
    """A surveyed answer, part of the way through."""

    place: int  # of its prompt in the pass
    token_ids: list[int]  # so far
    prompt_tokens: int
    tokens: int  # of the whole answer


class PassPlan(NamedTuple):
    workload: Workload
    prompts: Sequence[Request]
    pacing: Pacing | None = None  # None in a closed loop
    is_survey: bool = False
    under_way: Sequence[UnderWay] = ()  # what each slot opens with, after a survey
    most_chunks: int | None = None  # after which an answer is cut short


class Arrivals(Model):
    rate: float  # as asked
    lead_in: int
    served_per_s: float  # requests that were answered meanwhile, measured or not
    is_overloaded: bool = False  # The backlog grew, and answers slowed.
    is_unsettled: bool = False  # It grew, but the pass was too short to tell why.
    is_sustained: bool = True
    unanswered: int = 0  # measured requests that failed, or were cut off
    late_seconds: float = 0  # the 99th percentile of the client's delay in sending
