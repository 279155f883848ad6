"""What a trial leaves behind: answers, timed passes, the server's counters, and differences."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from specctl.common.model import Model

TokenIds = Sequence["array[int]"]


@dataclass(slots=True)
class Answer:
    prompt_ids: "array[int]" = field(default_factory=lambda: array("i"))
    token_ids: "array[int]" = field(default_factory=lambda: array("i"))
    text: str = ""
    tokens: int = 0
    finish_reason: str | None = None
    ttft: float | None = None  # seconds from sending to the first token
    latency: float | None = None
    error: str | None = None


class Counters(Model):
    """The server's own counts. None where it has no such counter."""

    drafts: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    per_position: list[int] = []
    generated: int | None = None
    requests: int | None = None
    cache_queries: int | None = None
    cache_hits: int | None = None
    preemptions: int | None = None
    running: int | None = None  # a gauge: as it stood at the end

    def __add__(self, other: "Counters") -> "Counters":
        sums = {
            name: n + other.counts[name] for name, n in self.counts.items() if name in other.counts
        }
        positions = zip_longest(self.per_position, other.per_position, fillvalue=0)
        return Counters(**sums, per_position=[a + b for a, b in positions])

    def since(self, before: "Counters") -> "Counters":
        grown = {name: now - before.counts.get(name, 0) for name, now in self.counts.items()}
        positions = zip_longest(self.per_position, before.per_position, fillvalue=0)
        return Counters(**grown, per_position=[a - b for a, b in positions], running=self.running)

    @property
    def counts(self) -> dict[str, int]:
        return self.model_dump(exclude={"per_position", "running"}, exclude_none=True)

    @property
    def cache_hit_rate(self) -> float | None:
        return (self.cache_hits or 0) / self.cache_queries if self.cache_queries else None


class Pass(Model):
    """Each list has one entry per prompt."""

    seconds: float
    client_cpu_seconds: float
    counters: Counters
    tokens: list[int]
    ttft: list[float | None]
    latency: list[float | None]
    answer_hashes: list[str]
    errors: list[str] = []

    @property
    def tokens_per_s(self) -> float:
        return sum(self.tokens) / self.seconds


@dataclass(frozen=True)
class Samples:
    """All the passes of one trial, from which its figures follow."""

    passes: Sequence[Pass]
    speculates: bool

    @property
    def counters(self) -> Counters:
        return sum((one.counters for one in self.passes[1:]), self.passes[0].counters)

    @property
    def tokens(self) -> int:
        return sum(sum(one.tokens) for one in self.passes)

    @property
    def tokens_per_s(self) -> float:
        return self.tokens / sum(one.seconds for one in self.passes)

    @property
    def requests(self) -> list[tuple[int, float, float]]:
        """Each answered request's tokens, seconds to the first, and seconds to the last."""
        rows = (zip(one.tokens, one.ttft, one.latency, strict=True) for one in self.passes)
        return [(n, first, last) for row in rows for n, first, last in row if first and last]


class Divergence(Model):
    prompt: int  # counted from 1
    position: int
    # How far the less likely of the two tokens is below the likeliest, in log-probability.
    gap: float | None = None
    gap_is_lower_bound: bool = False
    cut_short: bool = False  # One answer ends while the other goes on.
    context: str | None = None
    expected: str | None = None
    got: str | None = None


class Comparison(Model):
    answers: int
    differing: int
    divergences: list[Divergence] = []
