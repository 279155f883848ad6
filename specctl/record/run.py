"""A run with all its figures: what `apply` and `show` print, and results.json."""

from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from specctl.common.findings import Finding
from specctl.common.model import Model
from specctl.experiment.figures import FIGURES, Place, flattened
from specctl.experiment.machine import Machine
from specctl.experiment.slo import Slo
from specctl.experiment.workload import Workload
from specctl.formats import FORMAT
from specctl.recipe.model import Expectation
from specctl.record.decision import Reason, Recommendation, VariantVerdict, Verdict
from specctl.record.model import Kind, Status
from specctl.record.quality import quality_figures
from specctl.record.results import Result

IDENTIFYING_COLUMNS = (
    *("trial", "baseline", "candidate", "draft", "method", "n", "dataset", "concurrency"),
    *("temperature", "status", "measured_on"),
)
_SHOWN = ("tokens_per_s", "speedup", "speedup_ci", "mean_accepted_length")


class Expected(Model):
    expectation: Expectation
    trial: str
    verdict: Literal["agrees", "differs", "not judged"]
    reason: str


class Run(Model):
    """A run and its figures."""

    version: int = FORMAT
    id: str
    run_id: str | None = None
    boots: int = 0  # started by the call that returned this
    reused: list[str] = []  # runs whose measurements that call took over
    name: str
    kind: Kind
    status: Status
    created: str
    specctl: str
    model: str
    vllm: str | None = None
    machine: Machine | None = None
    folder: Path
    reproduces: str | None = None
    findings: list[Finding] = []
    withheld: list[str] = Field([], exclude=True)  # datasets whose text must not be shown with it
    verdict: Verdict = "undecided"
    chosen: list[str] = []  # the trials of the setting to deploy; none while it is undecided
    contender: list[str] = []  # the trials of the speculative setting that the verdict is about
    reasons: list[Reason] = []
    decision: list[str] = []  # the verdict, what it saves and why, as lines of text
    slo: Slo | None = None
    slo_met: bool | None = None  # by any setting, on any workload
    results: list[Result] = []
    recommendations: list[Recommendation] = []
    variants: list[VariantVerdict] = Field([], exclude_if=lambda verdicts: not verdicts)
    expected: list[Expected] = []

    def __repr__(self) -> str:
        advice = " ".join([self.verdict, *(result.label for result in self.chosen_results[:1])])
        return f"<Run {self.id} of {self.name}: {self.status}, {advice}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        lines = "".join(f"<p>{escape(line)}</p>" for line in [repr(self), *self.decision])
        rows = (
            (r.label, r.workload_label, *(FIGURES[name].text(getattr(r, name)) for name in _SHOWN))
            for r in self.results
        )
        headings = ("setting", "workload", *(FIGURES[name].label for name in _SHOWN))
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in (headings, *rows))
        return f"{lines}<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"

    @property
    def ok(self) -> bool:
        return self.status == "finished" and self.slo_met is not False

    @property
    def is_of_running_servers(self) -> bool:
        return any(result.measured_on == "server" for result in self.results)

    @property
    def chosen_results(self) -> list[Result]:
        return [result for result in self.results if result.trial in self.chosen]

    @property
    def contender_results(self) -> list[Result]:
        return [result for result in self.results if result.trial in self.contender]

    def recommendation_on(self, workload: Workload) -> Recommendation | None:
        return next((pick for pick in self.recommendations if pick.workload == workload.key), None)

    def variants_on(self, workload: Workload) -> VariantVerdict | None:
        return next((found for found in self.variants if found.workload == workload.key), None)

    def result(self, trial: str | None) -> Result | None:
        return next((result for result in self.results if result.trial == trial), None)

    def rows(self) -> list[dict[str, Any]]:
        """One flat row for each trial, as `pandas.DataFrame` takes them."""
        return [self._row(result) for result in self.results]

    def _row(self, result: Result) -> dict[str, Any]:
        row = {name: getattr(result, name) for name in IDENTIFYING_COLUMNS}
        row |= flattened(result, Place.CSV)
        row |= {"speedup_ci_covers": result.speedup_ci_covers, "fidelity": result.fidelity}
        row["findings"] = [found.code for found in result.findings]
        row["quality"] = result.quality and result.quality.verdict
        row |= quality_figures(result.quality)
        if result.variant:
            found = self.variants_on(result.workload)
            verdicts = {s.variant: s.verdict for s in found.standings} if found else {}
            row |= {"variant": result.variant, "variant_verdict": verdicts.get(result.variant)}
        return row


class Listing(Model):
    """One row of `specctl runs`."""

    id: str
    run_id: str | None
    created: str
    name: str
    kind: Kind | Literal["unknown"]
    status: Status | Literal["damaged"]
    model: str
    methods: list[str]
    verdict: Verdict | None = None
    best: str | None = None  # the setting to deploy, if it speculates
    speedup: float | None = None  # its largest, over the workloads
    least_speedup: float | None = None

    @property
    def speedups(self) -> str:
        return speedup_range((self.least_speedup, self.speedup))


def speedup_range(speedups: Iterable[float | None]) -> str:
    known = sorted(filter(None, speedups))
    return " to ".join(dict.fromkeys(f"{end:.2f}x" for end in known[:1] + known[-1:]))


def listing_of(run: Run, methods: list[str]) -> Listing:
    chosen = run.chosen_results if run.verdict == "speculate" else []
    speedups = [result.speedup for result in chosen if result.speedup]
    facts = {"id", "run_id", "created", "name", "kind", "status", "model", "verdict"}
    return Listing(
        **run.model_dump(include=facts),
        methods=methods,
        best=chosen[0].label if chosen else None,
        speedup=max(speedups, default=None),
        least_speedup=min(speedups, default=None),
    )
