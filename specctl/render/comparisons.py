"""Pages that compare runs or recipes."""

from collections import defaultdict
from collections.abc import Sequence

from specctl.analysis.across_runs.diff import Diff, TrialDiff
from specctl.analysis.across_runs.gate.verdicts import Check, by_trial, fixes
from specctl.analysis.across_runs.reproduction import Reproduction
from specctl.common.changes import Change, shown
from specctl.experiment.figures import FIGURES, Place, figures_in
from specctl.loads import load_of
from specctl.render import figures
from specctl.render.answers import quality_columns, verdict_of
from specctl.render.figures import percent
from specctl.render.page import Page, Table


def changes_page(changes: Sequence[Change]) -> Page:
    page = Page()
    if changes:
        rows = [[c.path, *(figures.short(shown(x))[:200] for x in (c.a, c.b))] for c in changes]
        page.table(["changed", "A", "B"], rows)
    else:
        page.line("No setting, pin or hardware differs.")
    return page


def diff_page(diff: Diff) -> Page:
    page = Page()
    page.heading(f"Run {diff.a} (A) compared with run {diff.b} (B)")
    page.blocks += changes_page(diff.changes).blocks
    groups: dict[str, list[TrialDiff]] = defaultdict(list)
    for row in diff.results:
        groups[row.b.workload_label].append(row)
    for workload, rows in groups.items():
        page.heading(workload)
        _throughput_table(page, rows)
        _acceptance_table(page, [row for row in rows if row.a.n or row.b.n])
        _quality_table(page, rows)
        for reason in dict.fromkeys(f"{row.label}: {row.reason}." for row in rows if row.reason):
            page.line(reason)
        for side, results in (("A", [row.a for row in rows]), ("B", [row.b for row in rows])):
            serious = figures.findings_of(results, lambda found, _: found.severity != "note")
            page.findings([found.model_copy(update={"file": side}) for found in serious])
    page.line()
    for side, alone in (("A", diff.only_in_a), ("B", diff.only_in_b)):
        if alone:
            trials = "; ".join(f"{result.label} on {result.workload_label}" for result in alone)
            page.line(f"Only {side} has these trials: {trials}.")
    within = f"{100 * diff.margin:g}%, with an interval that rules out {200 * diff.margin:g}%"
    page.line(f"`same` means within {within}. Intervals cover prompts and boots.")
    if diff.gate:
        page.heading(f"Gate: {diff.gate.verdict}")
        page.blocks += checks_page(diff.gate.checks).blocks
    return page


def checks_page(checks: Sequence[Check]) -> Page:
    """Each trial's checks, and then what would fix or settle them."""
    page = Page()
    for own in by_trial(checks):
        page.line(f"{own[0].trial}:" if own[0].trial else "")
        page.table(["", "verdict", "evidence"], [[c.aspect, c.verdict, c.detail] for c in own])
    regressed = [check for check in checks if check.verdict == "regressed"]
    for fix in fixes(regressed or checks):
        page.line(fix)
    return page


def reproduction_page(reproduction: Reproduction) -> Page:
    page = Page()
    page.heading(f"Reproduction of {reproduction.original}: {reproduction.verdict}")
    rows = [[name, aspect.verdict, aspect.reason] for name, aspect in reproduction.aspects.items()]
    page.table(["", "verdict", "why"], rows)
    return page


def _throughput_table(page: Page, rows: Sequence[TrialDiff]) -> None:
    """With the figure that such a workload ranks its settings by."""
    name = load_of(rows[0].b.workload).figure
    label = FIGURES[name].label
    table: dict[str, list[str]] = {
        "setting": [row.label for row in rows],
        label: [_both(row, name) for row in rows],
        "change": [percent(row.change, signed=True) for row in rows],
        "95% interval": [
            "{:+.0%} to {:+.0%}".format(*row.change_ci) if row.change_ci else "-" for row in rows
        ],
        "verdict": [row.verdict for row in rows],
        "SLO": [_both(row, "slo_met") for row in rows],
        "answers": list(map(_answers, rows)),
    }
    page.blocks.append(Table.of(table))


def _acceptance_table(page: Page, rows: Sequence[TrialDiff]) -> None:
    """Throughput is tokens per step, which the draft decides, times steps per second."""
    compared = [f for f in figures_in(Place.DIFF) if f.name not in ("max_rate", "slo_met")]
    table = {
        "setting": [row.label for row in rows],
        **{figure.label: [_both(row, figure.name) for row in rows] for figure in compared},
        "tokens/step": [percent(row.tokens_per_step_change, signed=True) for row in rows],
        "steps/s": [percent(row.steps_per_s_change, signed=True) for row in rows],
        "by position in A, %": [figures.cell(row.a, "per_position") for row in rows],
        "by position in B, %": [figures.cell(row.b, "per_position") for row in rows],
    }
    page.blocks += ["", Table.of(table)] if rows else []


def _quality_table(page: Page, rows: Sequence[TrialDiff]) -> None:
    sides = [side for row in rows for side in (row.a, row.b)]
    columns, verdicts = quality_columns(sides), [verdict_of(side) for side in sides]
    if columns or set(verdicts) - {"same", "-"}:
        columns["quality"] = verdicts
        pairs = {
            name: list(map(figures.arrow, own[::2], own[1::2])) for name, own in columns.items()
        }
        page.blocks += ["", Table.of({"setting": [row.label for row in rows], **pairs})]


def _answers(row: TrialDiff) -> str:
    if row.answers_changed:
        compared = min(len(side.answer_hashes) for side in (row.a, row.b))
        return f"{row.answers_changed} of {compared} changed"
    return "-" if row.answers_changed is None else "identical"


def _both(row: TrialDiff, name: str) -> str:
    return figures.arrow(figures.cell(row.a, name), figures.cell(row.b, name))
