"""What a run advises, as data. `render/decision.py` puts it into words."""

from typing import Literal

from pydantic import Field

from specctl.common.model import FrozenModel
from specctl.record.results import Interval

Verdict = Literal["speculate", "plain", "undecided"]

ReasonKind = Literal[
    # The trial cannot be judged.
    "unmeasured",  # Its setting lacks another workload of the run.
    "disturbed",
    "no_baseline",
    # Its setting is ruled out.
    "failed",
    "misses_limits",  # where its baseline meets them
    "slower",
    "tail_latency",
    "no_gain",  # A gain that matters is ruled out at every load.
    # More evidence is needed.
    "gain_unproven",
    "possible_loss",
    "possible_tail_latency",  # Only drift between boots could explain it away.
    "answers_unproven",
    "slow_runaways",  # It loses on the answers that specctl cut short, which may be much longer.
    # In favour.
    "faster",
    "only_it_copes",  # Its baseline is overloaded, or misses the limits.
]
LOSSES: tuple[ReasonKind, ...] = ("misses_limits", "slower", "tail_latency")


class Reason(FrozenModel):
    """One fact about one trial that the verdict rests on."""

    kind: ReasonKind
    trial: str
    ratio: float | None = None  # to the baseline's speed, or to its tail latency
    ratio_ci: Interval | None = None
    percentile: int | None = None  # of the tail latency


class Recommendation(FrozenModel):
    """The best setting for one workload alone. `method` is `none` unless a gain is shown."""

    workload: str  # its key
    dataset: str
    concurrency: int | None
    rate: float | str | None = None
    temperature: float
    verdict: Verdict = "undecided"
    trial: str | None
    candidate: str | None
    method: str | None
    n: int | None
    variant: str | None = Field(None, exclude_if=lambda name: name is None)
    speedup: float | None
    summary: str
    tied: list[str] = []  # the trials that are not significantly different from it
    advice: list[str] = []
    predicted: dict[int, float] = {}  # by `tune`, for each N that it did not try
    # A scan's trial that beats every setting with an ordinary boot. Then nothing is recommended.
    overlooked: str | None = Field(None, exclude_if=lambda trial: trial is None)


class Standing(FrozenModel):
    """One variant on one workload, by its fastest usable setting."""

    variant: str
    vllm: str | None = None
    trial: str | None = None
    verdict: Literal["fastest", "tied", "slower", "inconclusive", "unusable"] = "unusable"
    ratio: float | None = None  # of its speed to the fastest variant's
    ratio_ci: Interval | None = None
    changed_answers: float | None = None  # the share that differ from the first variant's


class VariantVerdict(FrozenModel):
    """The variants on one workload, in the recipe's order."""

    workload: str  # its key
    verdict: Literal["winner", "tie", "inconclusive"]
    winner: str | None = None
    chosen: str | None = None  # the winner, or else the first of those that tie for the lead
    standings: list[Standing]
    caveats: list[str] = []
