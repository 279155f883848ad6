"""What a trial leaves behind: answers, timed passes, the server's counters, and differences."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from specctl.common.model import Model
from specctl.experiment.pacing import Arrivals
from specctl.formats import Stored

TokenIds = Sequence["array[int]"]
LAGGING = 1.1  # steps in a chunk. vLLM merges the steps that its API server has not yet sent.


@dataclass(slots=True)
class Answer:
    prompt_ids: "array[int]" = field(default_factory=lambda: array("i"))
    token_ids: "array[int]" = field(default_factory=lambda: array("i"))
    text: str = ""
    tokens: int = 0
    chunks: int = 0  # that held tokens: as a rule, one for each of the engine's steps
    tool_calls: list[dict[str, str]] = field(default_factory=list)  # `name` and `arguments`
    finish_reason: str | None = None
    ttft: float | None = None  # seconds from sending to the first token
    latency: float | None = None
    gaps: "array[float]" = field(default_factory=lambda: array("f"))  # seconds between chunks
    is_aborted: bool = False  # specctl closed the stream, as it had had enough
    error: str | None = None
    status: int | None = None  # HTTP, if the server refused the request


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
    waiting: int | None = None  # likewise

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
        return self.model_dump(exclude={"per_position", "running", "waiting"}, exclude_none=True)

    @property
    def cache_hit_rate(self) -> float | None:
        return (self.cache_hits or 0) / self.cache_queries if self.cache_queries else None

    @property
    def acceptance_rate(self) -> float | None:
        is_counted = self.drafts and self.accepted is not None
        return (self.accepted or 0) / self.drafted if self.drafted and is_counted else None

    @property
    def mean_accepted_length(self) -> float | None:
        if self.acceptance_rate is None or not self.drafts:
            return None
        return 1 + (self.accepted or 0) / self.drafts

    @property
    def shares_by_position(self) -> list[float] | None:
        drafts, counts = self.drafts, self.per_position
        return [count / drafts for count in counts] if drafts and counts else None


@dataclass(frozen=True)
class Reading:
    """A live server's counters at one moment."""

    at: float
    counters: Counters
    started: str | None  # changes when its process does


class StepMs(Model):
    """The median decode step, in milliseconds on the device's clock."""

    total: float
    draft: float
    verify: float
    sample: float

    @property
    def host(self) -> float:
        """The time in which the device waited for the CPU between those parts."""
        return max(0, self.total - self.draft - self.verify - self.sample)


class Steps(Model):
    """What a scan's plugin saw of a pass's decode steps."""

    ms: StepMs
    tokens: int  # in the median step
    in_graph: bool | None = None  # whether most ran in a full graph; None if there are no graphs


class Pass(Stored):
    """One go over a workload's prompts, or the first of them. Each list has an entry for each."""

    # Drained: from the first request to the last answer. In steady state: the time for which
    # these requests had a slot, over the number of slots. At a rate: that in which they arrived.
    seconds: float
    client_cpu_seconds: float
    counters: Counters  # their growth from an idle server to an idle server
    tokens: list[int]
    ttft: list[float | None]  # 0 for a request that was under way when a window opened
    latency: list[float | None]
    answer_hashes: list[str]
    errors: list[str] = []

    wall_seconds: float | None = None
    window: Counters | None = None  # their growth while measured requests were open
    slots: int | None = Field(None, exclude_if=lambda slots: slots is None)  # of a window
    unmeasured_requests: int = 0
    miscounted: int = 0  # answers whose `usage` is not the number of their token ids
    counters_error: str | None = None
    compiled: list[str] = []  # kernels that the server built meanwhile
    chunks: list[int] = []
    prompt_tokens: list[int] = []
    turns: list[int] = []  # empty unless conversations were replayed
    sampled: list[int] = []  # under `replay`, the places of the answers above temperature 0
    most_tokens: int | None = None  # the largest `max_tokens` that was sent, if all had one
    cut: int | None = None  # answers that did not end by themselves
    aborted: list[int] = []  # the places of those that specctl cut short
    gaps: list[float] = []  # seconds between chunks: up to 1,000 evenly spaced quantiles
    steps_per_chunk: float = 1
    is_survey: bool = False  # Its times count only through `loads.survey.at_full_load`.
    # A survey's answers, from which the same boot's later passes start. They are never stored.
    token_ids: SkipJsonSchema[list[Any]] = Field([], exclude=True, repr=False)
    starved_share: float = 0  # of its time, in which other programs left no core free
    other_gpu_percent: int = 0  # how busy a GPU stayed once the server was idle
    # The seconds that a fixed piece of work took on the host meanwhile.
    cpu_probe: float | None = Field(None, exclude_if=lambda seconds: seconds is None)
    watts: float | None = None  # of its GPUs together, on average
    arrivals: Arrivals | None = None  # None in a closed loop
    steps: Steps | None = Field(None, exclude_if=lambda steps: steps is None)  # only in a scan

    @property
    def unanswered(self) -> int:
        return self.arrivals.unanswered if self.arrivals else len(self.errors)

    @property
    def is_overloaded(self) -> bool:
        return self.arrivals is not None and self.arrivals.is_overloaded

    @property
    def tokens_per_s(self) -> float:
        return sum(self.tokens) / self.seconds


@dataclass(frozen=True, eq=False)
class Samples:
    """All the passes of one trial, from which its figures follow."""

    passes: Sequence[Pass]
    speculates: bool
    concurrency: int | None

    @property
    def timed(self) -> Sequence[Pass]:
        """The passes whose times count. A survey's do where no other pass followed it."""
        return [one for one in self.passes if not one.is_survey] or self.passes

    @property
    def counters(self) -> Counters:
        """Those of the load whose throughput was measured."""
        first, *rest = (one.window or one.counters for one in self.passes)
        return sum(rest, first)

    @property
    def tokens_per_step(self) -> float | None:
        """Every step yields one token of the target's own, also where ngram had no draft."""
        if not self.speculates:
            return 1.0
        counters = self.counters  # A window's include those of unmeasured requests.
        has_others = any(one.window or one.arrivals for one in self.passes)
        tokens = counters.generated if has_others else self.tokens
        if counters.accepted is None or not tokens:
            return None
        return tokens / max(tokens - counters.accepted, counters.drafts or 0, 1)

    @property
    def occupancy(self) -> float | None:
        if self.concurrency is None:
            return None
        slot_seconds = self.concurrency * sum(one.seconds for one in self.passes)
        return min(1.0, sum(last for *_, last in self.requests) / slot_seconds)

    @property
    def cut_share(self) -> float | None:
        if any(one.cut is None for one in self.passes) or not self.requests:
            return None
        return sum(one.cut or 0 for one in self.passes) / len(self.requests)

    @property
    def runaways(self) -> int:
        return sum(len(one.aborted) for one in self.passes)

    @property
    def gaps(self) -> list[float]:
        return [gap for one in self.passes for gap in one.gaps]

    @property
    def prompts(self) -> int:
        """How far down the list of prompts it got."""
        return max(len(one.tokens) for one in self.passes)

    @property
    def tokens(self) -> int:
        return sum(sum(one.tokens) for one in self.passes)

    @property
    def tokens_per_s(self) -> float:
        return self.tokens / sum(one.seconds for one in self.passes)

    @property
    def requests_per_s(self) -> float:
        return len(self.requests) / sum(one.seconds for one in self.passes)

    @property
    def tokens_per_user_s(self) -> float | None:
        """As one user sees it, waiting included."""
        waited = sum(last for *_, last in self.requests)
        return self.tokens / waited if waited else None

    @property
    def joules_per_token(self) -> float | None:
        if not (self.tokens and all(one.watts for one in self.passes)):
            return None
        return sum((one.watts or 0) * one.seconds for one in self.passes) / self.tokens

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
    spacing: float | None = None  # between neighbouring values of the largest logits
    cut_short: bool = False  # One answer ends while the other goes on.
    context: str | None = None
    expected: str | None = None
    got: str | None = None


class Continuation(Model):
    """The rest of an answer after its first difference, scored under the target."""

    prompt: int  # counted from 1
    tokens: int  # that were scored
    gaps: list[float] = []  # of those that the target does not rank first, the largest first


class TokenComparison(Model):
    """Greedy answers against a reference's."""

    answers: int
    differing: int
    divergences: list[Divergence] = []
    continuations: list[Continuation] = []

    def __add__(self, other: "TokenComparison") -> "TokenComparison":
        return TokenComparison(**{name: own + getattr(other, name) for name, own in self})
