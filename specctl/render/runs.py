"""Pages about runs."""

import csv
import io
from collections.abc import Sequence
from datetime import datetime

from specctl.analysis.advice import by_workload
from specctl.record.results import Listing, Recommendation, Result, Run
from specctl.render import figures
from specctl.render.figures import number
from specctl.render.page import Page

_CSV_COLUMNS = (
    *("trial", "baseline", "candidate", "draft", "method", "n", "dataset", "concurrency"),
    *("temperature", "status", "tokens_per_s", "speedup", "speedup_ci_covers"),
    *("mean_accepted_length", "acceptance_rate", "fidelity"),
)


def run_page(run: Run, detailed: bool = False) -> Page:
    page = Page()
    page.heading(f"{run.name}: run {run.id}, {run.status}")
    page.line(figures.setting_of(run))
    for results in by_workload(run.results).values():
        workload = results[0].workload
        size = f"{workload.prompts} prompts, up to {workload.max_tokens} tokens"
        page.heading(f"{workload.label} ({size})")
        _speed_table(page, results)
        if detailed:
            _detail_tables(page, results)
        page.findings(figures.findings_of(results))
        if pick := pick_for(run, results[0]):
            page.line(" ".join([f"Best: {pick.summary}.", *pick.advice]))
            if pick.predicted:
                guesses = ", ".join(f"N={n} {ratio:.2f}x" for n, ratio in pick.predicted.items())
                page.line(f"Predicted, not measured: {guesses}.")
    if run.expected:
        page.heading("Expected")
        page.table(*expected_table(run))
    page.line()
    page.findings([f for f in run.findings if f.waived or f.code == "budget-spent" or detailed])
    if scope := figures.interval_scope(run):
        page.line(scope)
    if any(result.temperature and result.n for result in run.results):
        page.line("Output is not checked above temperature 0.")
    return page


def next_steps(page: Page, run: Run) -> None:
    steps = {
        f"show {run.id}": "latency, and acceptance by position",
        f"report {run.id} -o report.html": "charts to share",
        f"reproduce {run.id}": "measure it again, and compare",
        f"export {run.id}": "the winning setting, to deploy",
        "ui": "the run in MLflow",
    }
    if not run.ok:
        steps = {f"logs {run.id}": "the servers' logs"}
    if run.status == "submitted":
        steps = {f"wait {run.id}": "gather the results"}
    page.heading("Next")
    width = max(map(len, steps))
    page.blocks += [f"  specctl {step:<{width}}  # {what}" for step, what in steps.items()]


def pick_for(run: Run, result: Result) -> Recommendation | None:
    workload = (result.dataset, result.concurrency, result.temperature)
    picks = run.recommendations
    return next((p for p in picks if (p.dataset, p.concurrency, p.temperature) == workload), None)


def expected_table(run: Run) -> tuple[list[str], list[list[str]]]:
    columns = ["trial", "speed-up", "expected", "accepted length", "expected", "verdict", "source"]
    return columns, [
        [
            f"{result.label}, {result.workload_label}",
            number(result.speedup, 2, "x"),
            number(row.expectation.speedup, 2, "x"),
            number(result.mean_accepted_length),
            number(row.expectation.mean_accepted_length),
            f"{row.verdict}: {row.reason}",
            row.expectation.source or "",
        ]
        for row in run.expected
        if (result := run.result(row.trial))
    ]


def listing_page(listings: Sequence[Listing]) -> Page:
    page = Page()
    rows = [
        [
            run.id,
            f"{datetime.fromisoformat(run.created).astimezone():%Y-%m-%d %H:%M}",
            run.name,
            run.model.partition("@")[0],
            run.status,
            run.best or "-",
            number(run.speedup, 2, "x"),
        ]
        for run in listings
    ]
    page.table(["run", "started", "recipe", "model", "status", "best", "speed-up"], rows)
    return page


def run_csv(run: Run) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    latencies = [
        (name, cut) for name in ("ttft_ms", "tpot_ms", "latency_ms") for cut in ("p50", "p99")
    ]
    extra = ["speedup_low", "speedup_high", "per_position", "findings"]
    writer.writerow([*_CSV_COLUMNS, *extra, *(f"{name}_{cut}" for name, cut in latencies)])
    for result in run.results:
        writer.writerow(
            [
                *(_inert(getattr(result, column)) for column in _CSV_COLUMNS),
                *(result.speedup_ci or (None, None)),
                ";".join(f"{share:.4f}" for share in result.per_position or ()),
                ";".join(found.code for found in result.findings),
                *(getattr(getattr(result, name), cut, None) for name, cut in latencies),
            ]
        )
    return out.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") else cell


def _speed_table(page: Page, results: Sequence[Result]) -> None:
    names = figures.labels(results)
    page.table(
        [
            "setting",
            "tokens/s",
            "speed-up",
            "95% interval",
            "length",
            "accepted",
            "output",
            "status",
        ],
        [
            [
                names[result.trial],
                number(result.tokens_per_s, 1),
                number(result.speedup, 2, "x"),
                figures.interval(result),
                number(result.mean_accepted_length),
                figures.percent(result.acceptance_rate),
                result.fidelity or "-",
                "failed" if result.status == "failed" else "",
            ]
            for result in results
        ],
    )


def _detail_tables(page: Page, results: Sequence[Result]) -> None:
    names = figures.labels(results)
    page.line()
    page.table(
        [
            *("setting", "TTFT ms", "ms/token", "latency ms", "p99", "accepted by position, %"),
            *("GPUs", "weights", "estimated", "peak memory"),
        ],
        [
            [
                names[result.trial],
                figures.median(result.ttft_ms, 0),
                figures.median(result.tpot_ms),
                figures.median(result.latency_ms, 0),
                number(result.latency_ms.p99 if result.latency_ms else None, 0),
                figures.positions(result.per_position),
                ",".join(map(str, result.gpus)),
                figures.size(result.weights_bytes),
                figures.size(result.estimated_weights if result.gpus else None),
                figures.size(result.peak_gpu_memory),
            ]
            for result in results
        ],
    )
    for result in results:
        if result.fidelity == "ties":
            page.line(f"{result.label}: {result.fidelity_detail}")
        for trace in result.traces:
            page.line(f"{names[result.trial]}: trace in {trace}")
