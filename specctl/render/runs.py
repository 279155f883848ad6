"""Pages about runs."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from specctl.common.text import sentence
from specctl.experiment.figures import Place
from specctl.record.results import Result
from specctl.record.run import Listing, Run
from specctl.render import figures
from specctl.render.answers import output_of, passed_checks, quality_columns, verdict_of
from specctl.render.figures import number
from specctl.render.page import Page, Table
from specctl.render.summary import summary_page, verdict_page
from specctl.render.variants import variants_page


def run_page(run: Run) -> Page:
    """Every figure and finding."""
    page = verdict_page(run)
    for results in figures.by_workload(run.results):
        page.heading(f"{results[0].workload.label} ({figures.load_of(results)})")
        page.blocks += workload_page(run, results, Place.SUMMARY, Place.DETAIL).blocks
    if run.expected:
        page.heading("Expected")
        page.blocks.append(expected_table(run))
    page.line()
    page.findings(run.findings)
    if scope := figures.interval_scope(run):
        page.line(scope)
    return page


def workload_page(run: Run, results: Sequence[Result], *places: Place) -> Page:
    """The trials of one workload. Each of `places` gives a table of figures."""
    page, names, workload = Page(), figures.labels(results), results[0].workload
    pick = run.recommendation_on(workload)
    best = next((at for at, one in enumerate(results) if pick and one.trial == pick.trial), None)
    first, *others = (figures.columns(results, place) for place in places)
    first |= {"output": list(map(output_of, results)), **quality_columns(results)}
    first["quality"] = list(map(verdict_of, results))
    first["status"] = ["failed" * (result.status == "failed") for result in results]
    for columns in (first, figures.latency_columns(results, run.slo), *others):
        page.blocks += [Table.of({"setting": list(names.values()), **columns}, best), ""]
    for result in results:
        page.blocks += _splits(result)
    for result in results:
        remarks = [str(result.fidelity_detail)] if result.fidelity == "ties" else []
        remarks = [sentence(remark) for remark in (*remarks, *passed_checks(result))]
        remarks += (f"Its trace is in {trace}" for trace in result.traces)
        page.blocks += (f"{names[result.trial]}: {remark}" for remark in remarks)
    page.findings(figures.findings_of(results))
    if variants := run.variants_on(workload):
        page.blocks += variants_page(run, variants).blocks
    if pick:
        under = f" under {pick.variant}" if pick.variant and not pick.n else ""
        page.line(" ".join([f"Best at this load{under}: {pick.summary}.", *pick.advice]))
        if guesses := ", ".join(f"N={n} {ratio:.2f}x" for n, ratio in pick.predicted.items()):
            page.line(f"Predicted, not measured: {guesses}.")
    return page


def ending_page(run: Run) -> Page:
    """What `apply` and `tune` end with."""
    page = summary_page(run)
    for variants in run.variants[-1:]:  # at the heaviest load
        page.blocks += variants_page(run, variants).blocks
    steps = {
        f"export {run.id}": "the setting to deploy",
        f"report {run.id} -o report.html": "a page to forward",
        f"show {run.id}": "every setting, figure and finding",
    }
    if not run.chosen or run.is_of_running_servers:
        del steps[f"export {run.id}"]
    if run.verdict == "undecided" and any(result.is_disturbed for result in run.contender_results):
        del steps[f"report {run.id} -o report.html"]
    if run.status != "finished" and not run.is_of_running_servers:
        steps[f"logs {run.id}"] = "the servers' logs"
    if any(verdict_of(r) == "worse" or r.fidelity == "mismatch" for r in run.results):
        steps[f"show {run.id} --answers"] = "answers beside the baseline's"
    if run.status == "submitted":
        steps = {f"wait {run.id}": "gather the results"}
    page.heading("Next")
    width = max(map(len, steps))
    page.blocks += [f"  specctl {step:<{width}}  # {what}" for step, what in steps.items()]
    return page


def expected_table(run: Run) -> Table:
    rows = [
        [
            f"{result.label}, {result.workload_label}",
            number(result.speedup, 2, "x"),
            number(row.expectation.speedup, 2, "x"),
            number(getattr(result, row.expectation.length_figure)),
            number(row.expectation.mean_accepted_length),
            f"{row.verdict}: {row.reason}",
            row.expectation.source or "",
        ]
        for row in run.expected
        if (result := run.result(row.trial))
    ]
    compared = ("speed-up", "expected", "acceptance length", "expected")
    return Table(["trial", *compared, "verdict", "source"], rows)


def listing_page(listings: Sequence[Listing]) -> Page:
    page = Page()
    rows = [
        [
            run.id,
            f"{datetime.fromisoformat(run.created).astimezone():%Y-%m-%d %H:%M}",
            run.name,
            run.model.partition("@")[0],
            run.status,
            run.best or run.verdict or "-",
            run.speedups,
        ]
        for run in listings
    ]
    page.table(["run", "started", "recipe", "model", "status", "verdict", "speed-up"], rows)
    return page


def _splits(result: Result) -> Iterator[str | Table]:
    """Its results by kind of request, as tables that can go into a model card."""
    by_length = figures.turning_point(result) or f"{result.label}, by length of prompt:"
    for caption, heading, kinds in (
        (f"{result.label}, by category:", "category", result.by_category),
        (by_length, "prompt tokens", result.by_context),
    ):
        if kinds:
            table = {
                heading: [kind.name for kind in kinds],
                "requests": [str(kind.requests) for kind in kinds],
                "tokens/step": [number(kind.mean_accepted_length) for kind in kinds],
                "by request": [number(kind.mean_accepted_length_by_request) for kind in kinds],
                "speed-up (95%)": list(map(figures.speedup_text, kinds)),
            }
            yield from (caption, Table.of(table), "")
    if result.by_category or result.by_context:
        for remark in figures.steps_without_drafts(result):
            yield from (remark, "")
