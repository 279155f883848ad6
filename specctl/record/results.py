"""One trial's figures, in parts that are each derived once from its samples."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from specctl.common.codes import Code, Fidelity
from specctl.common.findings import Finding
from specctl.common.model import FrozenModel
from specctl.experiment.figures import Percentiles
from specctl.experiment.samples import Divergence, StepMs
from specctl.experiment.service import Service
from specctl.experiment.setting import Setting
from specctl.experiment.slices import Slice
from specctl.experiment.workload import Workload
from specctl.record.quality import Quality

Interval = tuple[float, float]  # at 95% confidence

# As warnings, these make a speed-up inconclusive.
DISTURBANCES: tuple[Code, ...] = ("other-work", "kernel-compiled", "other-traffic", "throttled")
_BARRING = (*DISTURBANCES, "failed-elsewhere", "unfaithful-sampler")


class Identity(FrozenModel):
    """What was measured, and on which boots."""

    trial: str
    baseline: str | None = None
    candidate: str
    draft: str | None
    method: str
    n: int | None
    variant: str | None = None
    dataset: str
    concurrency: int | None  # None at a rate
    temperature: float
    measured_on: Literal["boot", "scan", "server"] = "boot"
    boot_ids: list[str] = []
    reused_from: str | None = None
    setting: Setting
    workload: Workload


class Figures(FrozenModel):
    """Those that follow from the samples alone, by the table in `experiment/figures.py`."""

    tokens_per_s: float | None = None
    requests_per_s: float | None = None
    tokens_per_user_s: float | None = None
    joules_per_token: float | None = None
    mean_accepted_length: float | None = None
    mean_accepted_length_by_request: float | None = None
    acceptance_rate: float | None = None
    per_position: list[float] | None = None
    tokens_per_step: float | None = None
    steps_per_s: float | None = None
    step_ms: StepMs | None = None  # Only a scan times steps, also for an N that is then booted.
    in_graph: bool | None = Field(None, exclude_if=lambda is_so: is_so is None)  # as in `Steps`
    ttft_ms: Percentiles | None = None
    tpot_ms: Percentiles | None = None
    itl_ms: Percentiles | None = None
    latency_ms: Percentiles | None = None
    output_tokens: int | None = None
    cut_share: float | None = None
    prefix_cache_hit_rate: float | None = None
    occupancy: float | None = None
    measured_prompts: int | None = None
    acceptance_by_turn: list[Slice] | None = None
    acceptance_by_context: list[Slice] | None = None


class Speedup(FrozenModel):
    speedup: float | None = None
    speedup_ci: Interval | None = None
    speedup_ci_covers: Literal["boots"] | None = None
    speedup_verdict: Literal["faster", "slower", "inconclusive"] | None = None


class Kind(FrozenModel):
    """Some of a trial's requests. Their lengths count every step, also one that had no draft."""

    name: str
    requests: int
    mean_accepted_length: float | None
    mean_accepted_length_by_request: float | None
    speedup: float | None
    speedup_ci: Interval | None


class ContextRange(Kind):
    first: int  # prompt tokens
    last: int


class Kinds(FrozenModel):
    by_category: list[Kind] | None = None
    by_context: list[ContextRange] | None = None
    loses_from_prompt_tokens: int | None = None  # where a gain on shorter prompts becomes a loss


class Sizing(FrozenModel):
    """What the trial means for GPUs and money."""

    max_rate_ci: Interval | None = None
    gpus_needed: int | None = None
    cost_per_million_tokens: float | None = None


class Output(FrozenModel):
    """How the answers compare with the baseline's."""

    fidelity: Fidelity | None = None
    fidelity_detail: str | None = None
    divergence: Divergence | None = None
    quality: Quality | None = None
    answer_hashes: list[str] = []  # of the first pass; empty for a replayed row that samples


class Resources(FrozenModel):
    gpus: list[int] = []
    peak_gpu_memory: int | None = None
    weights_bytes: int | None = None
    estimated_weights: int | None = None
    kv_cache_tokens: int | None = None
    kv_cache_draft_share: float | None = None
    traces: list[str] = []


# pydantic lists the fields of the last base first.
class Result(Resources, Output, Kinds, Sizing, Service, Speedup, Figures, Identity):
    """One trial. A figure that was not measured is None, never 0."""

    status: Literal["ok", "failed"]
    findings: list[Finding] = []

    @property
    def is_baseline(self) -> bool:
        return self.setting.is_baseline

    @property
    def copes(self) -> bool:
        """Whether it keeps up with its load, within any latency limits."""
        return self.slo_met is not False

    @property
    def can_repeat(self) -> bool:
        """Whether some of its answers are greedy."""
        return any(self.answer_hashes) if self.workload.replay else not self.temperature

    @property
    def is_sampled(self) -> bool:
        """Whether some answers differ by chance. Under `replay`, each row decides that."""
        if self.quality and self.workload.replay:
            return self.quality.sampling_tokens is not None
        return self.temperature > 0

    @property
    def doubts(self) -> list[Finding]:
        """Why it is never recommended, exported or published, unless the user waives them."""
        return [
            found
            for found in self.findings
            if found.severity == "error" or (found.code in _BARRING and found.severity != "note")
        ]

    @property
    def is_disturbed(self) -> bool:
        return any(found.code in DISTURBANCES for found in self.doubts)

    @property
    def is_trusted(self) -> bool:
        return self.status == "ok" and not self.doubts

    @property
    def label(self) -> str:
        return self.setting.label + " (scan)" * (self.measured_on == "scan")

    @property
    def workload_label(self) -> str:
        return self.workload.label


def most_booted(results: Sequence[Result]) -> list[Result]:
    """Where several commands each booted the baseline, only its trial with the most boots."""
    by_boots = sorted(results, key=lambda result: len(result.boot_ids))
    kept = {(result.setting.key, result.workload.key): result for result in by_boots}
    return [r for r in results if kept[r.setting.key, r.workload.key] is r]
