"""The requests of an open loop, and whether they are piling up."""

from bisect import bisect, bisect_left
from dataclasses import dataclass, field
from math import sqrt

from specctl.experiment.samples import Answer

MOST_OPEN = 4096
_FEWEST_ENDED = 24
# The backlog's growth in standard deviations, and how much slower answers get: to end a pass at
# once, and to judge a whole one.
_PLAIN_GROWTH, _PLAIN_SLOWING = 2.5, 1.2
_SLIGHT_GROWTH, _SLIGHT_SLOWING = 1.5, 1.1
_DOUBT_OF_FEW = 30  # over the answers so far, added to the slowing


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
    mean_turns: float = 1  # A turn that follows another changes nothing in the backlog.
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
        return self.open >= MOST_OPEN or (
            self.ended >= _FEWEST_ENDED * self.mean_turns
            and self._growth((began + now) / 2, now) > _PLAIN_GROWTH
            and self._slowing(began, now) > _PLAIN_SLOWING + _DOUBT_OF_FEW / self.ended
        )

    def has_grown(self, since: float, until: float) -> bool:
        return self._growth(since, until) > _SLIGHT_GROWTH

    def has_slowed(self, since: float, until: float) -> bool:
        return self._slowing(since, until) > _SLIGHT_SLOWING

    def _growth(self, since: float, until: float) -> float:
        """Against the chance difference of arrivals and ends, on a server that just keeps up."""
        arrived = bisect(self._sent_at, until) - bisect(self._sent_at, since)
        ended = bisect(self._ended_at, until) - bisect(self._ended_at, since)
        return (arrived - ended) / sqrt(2 * arrived / self.mean_turns + 1)

    def _slowing(self, since: float, until: float) -> float:
        """The last to end against the first to arrive, as the first to end are the short ones.

        A queue delays the first token, and a larger batch every further one. Prompts differ too,
        so it is the quicker of the last against the slower of the first.
        """
        answers, first = self._answered(since, until), bisect_left(self._sent_at, since)
        some = len(answers) // 4 + 1
        early = [sent.answer for sent in self.sent[first : first + some] if sent.answer]
        paces = zip(_paces(early, 0.75), _paces(answers[-some:], 0.25), strict=True)
        return max((after / before for before, after in paces if before), default=0)

    def _answered(self, since: float, until: float) -> list[Answer]:
        ended = self._ended[bisect(self._ended_at, since) : bisect(self._ended_at, until)]
        return [answer for answer in ended if not answer.error]


def _paces(answers: list[Answer], share: float) -> list[float]:
    """A quantile of the seconds to the first token, and of those for each further one."""
    times = [(a.tokens, a.ttft, a.latency) for a in answers if a.ttft and a.latency]
    first = [ttft for _, ttft, _ in times]
    further = [(last - ttft) / (tokens - 1) for tokens, ttft, last in times if tokens > 1]
    return [sorted(one)[int(share * len(one))] if one else 0 for one in (first, further)]
