"""The requests of an open loop, and whether they are piling up."""

from bisect import bisect
from dataclasses import dataclass, field
from statistics import median

from specctl.experiment.samples import Answer

MOST_OPEN = 4096
_FEWEST_ENDED = 24
_CHANCE = 3  # standard deviations
# The share of arrivals that stay, and how much slower answers get: at once, and after a whole pass.
_PLAIN_GROWTH, _PLAIN_SLOWING = 0.25, 1.8
_SLIGHT_GROWTH, _SLIGHT_SLOWING = 0.04, 1.25


@dataclass(slots=True)
class Sent:
    due: float
    late: float
    answer: Answer | None = None  # with its times counted from `due`

    @property
    def is_answered(self) -> bool:
        return self.answer is not None and not self.answer.error


@dataclass
class Backlog:
    """A backlog also grows while a sound server fills, so only slower answers prove overload."""

    sent: list[Sent] = field(default_factory=list)
    longest: float = 0  # of the answers so far, in seconds
    _sent_at: list[float] = field(default_factory=list)
    _ended_at: list[float] = field(default_factory=list)
    _ended: list[Answer] = field(default_factory=list)

    def begin(self, due: float, now: float) -> Sent:
        self.sent.append(Sent(due, now - due))
        self._sent_at.append(now)
        return self.sent[-1]

    def end(self, request: Sent, answer: Answer, now: float) -> None:
        answer.ttft = answer.ttft and answer.ttft + request.late
        answer.latency = answer.latency and answer.latency + request.late
        request.answer = answer
        self.longest = max(self.longest, answer.latency or 0)
        self._ended.append(answer)
        self._ended_at.append(now)

    @property
    def ended(self) -> int:
        return len(self._ended)

    @property
    def open(self) -> int:
        return len(self.sent) - self.ended

    def served_per_s(self, since: float, until: float) -> float:
        return len(self._answered(since, until)) / (until - since)

    def is_swamped(self, began: float, now: float) -> bool:
        """Whether overload is plain already, by the later half of the time."""
        if self.open >= MOST_OPEN:
            return True
        quarter = (now - began) / 4
        return (
            self.ended >= _FEWEST_ENDED
            and self._has_grown(now - 2 * quarter, now, _PLAIN_GROWTH)
            and self._slowing((began, began + 2 * quarter), (now - quarter, now)) > _PLAIN_SLOWING
        )

    def has_grown(self, since: float, until: float) -> bool:
        """Throughout the span, as opposed to in one burst."""
        middle = (since + until) / 2
        halves = (self._growth(since, middle)[0], self._growth(middle, until)[0])
        return self._has_grown(since, until, _SLIGHT_GROWTH) and min(halves) > sum(halves) / 6

    def has_slowed(self, since: float, until: float) -> bool:
        third = (until - since) / 3
        return self._slowing((since, since + third), (until - third, until)) > _SLIGHT_SLOWING

    def _growth(self, since: float, until: float) -> tuple[int, int]:
        """How many more requests are open at the end of a span, and how many arrived in it."""
        arrived = bisect(self._sent_at, until) - bisect(self._sent_at, since)
        return arrived - bisect(self._ended_at, until) + bisect(self._ended_at, since), arrived

    def _has_grown(self, since: float, until: float, share: float) -> bool:
        # With no queue, the open requests are a Poisson count at each end.
        growth, arrived = self._growth(since, until)
        at_the_ends = 2 * (bisect(self._sent_at, since) - bisect(self._ended_at, since)) + growth
        return bool(growth > max(share * arrived, _CHANCE * max(at_the_ends, 1) ** 0.5))

    def _slowing(self, early: tuple[float, float], late: tuple[float, float]) -> float:
        """A queue delays the first token, and a larger batch every further one."""
        before, after = (_paces(self._answered(*span)) for span in (early, late))
        return max((b / a for a, b in zip(before, after, strict=True) if a), default=0)

    def _answered(self, since: float, until: float) -> list[Answer]:
        ended = self._ended[bisect(self._ended_at, since) : bisect(self._ended_at, until)]
        return [answer for answer in ended if not answer.error]


def _paces(answers: list[Answer]) -> tuple[float, float]:
    """The median seconds to the first token, and for each further one."""
    times = [(a.tokens, a.ttft, a.latency) for a in answers if a.ttft and a.latency]
    first = [ttft for _, ttft, _ in times]
    further = [(last - ttft) / (tokens - 1) for tokens, ttft, last in times if tokens > 1]
    return median(first or [0]), median(further or [0])
