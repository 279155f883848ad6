"""The short answer: the verdict, one table, and the findings that change what to do."""

from collections.abc import Callable, Sequence

from specctl.common.findings import Finding
from specctl.common.progress import count
from specctl.experiment.figures import FIGURES
from specctl.loads import load_of
from specctl.record.results import Result, most_booted
from specctl.record.run import Run
from specctl.render import figures
from specctl.render.page import Page, Table

_MOST_FINDINGS = 5
# The verdict's own lines say these.
_IN_THE_VERDICT = ("no-baseline", "failed-elsewhere")
_ON_THE_RUN = ("budget-spent", "not-scanned", "extra-setting-failed")


def summary_page(run: Run) -> Page:
    page = verdict_page(run)
    if table := curve_table(run):
        page.blocks += ["", curve_caption(run), table]
    for result in [r for r in run.contender_results if r.loses_from_prompt_tokens][:1]:
        page.line(f"At {figures.load_name(result, run.results)}, {figures.turning_point(result)}")
    if found := caveats(run):
        page.line()
        page.findings(found[:_MOST_FINDINGS])
    if left := len(found[_MOST_FINDINGS:]):
        page.line(f"`specctl show {run.id}` lists {count(left, 'more finding')}.")
    return page


def verdict_page(run: Run) -> Page:
    page = Page()
    page.heading(f"{run.name}: run {run.id}, {run.status}")
    page.line(figures.setting_of(run))
    if run.decision:
        page.heading(run.decision[0])
        page.blocks += run.decision[1:]
    return page


def curve_caption(run: Run) -> str:
    latencies = f"TTFT and TPOT are in ms, at {figures.percentile_for(run.slo)}."
    if not _by_load(run):
        return f"Each setting at {figures.load_name(run.results[0], run.results)}. {latencies}"
    shown = _rows(run)[0]
    sides = "" if shown.is_baseline else "baseline -> "
    return f"Each load, as {sides}{shown.label}. {latencies}"


def curve_table(run: Run) -> Table | None:
    """A row for each load, of the setting that the verdict is about; or else for each setting."""
    if not (rows := _rows(run)):
        return None
    by_load, percentile = _by_load(run), figures.percentile_for(run.slo)

    def pairs(text: Callable[[Result], str]) -> list[str]:
        sides = ((run.result(row.baseline) if by_load else None, row) for row in rows)
        return [figures.arrow(*map(text, filter(None, pair))) for pair in sides]

    def speed(result: Result) -> str:
        value = getattr(result, name := load_of(result.workload).figure)
        return f"{value:.0f}" if value and value >= 100 else figures.cell(result, name)

    heading, names = "setting", [row.label for row in rows]
    if by_load:
        heading, names = "load", [figures.load_name(row, run.results) for row in rows]
        if len({row.workload.traffic for row in rows}) == 1 and all(r.concurrency for r in rows):
            heading, names = "concurrency", [str(row.concurrency) for row in rows]
    speeds = (FIGURES[load_of(row.workload).figure] for row in rows)
    units = dict.fromkeys(one.unit if one.name == "max_rate" else one.label for one in speeds)
    return Table.of(
        {
            heading: [name.removeprefix("the ") for name in names],
            " or ".join(units): pairs(speed),
            "speed-up (95%)": [
                "failed" if row.status == "failed" else figures.speedup_text(row) for row in rows
            ],
            "TTFT": pairs(lambda side: figures.milliseconds(side, "ttft_ms", percentile)),
            "TPOT": pairs(lambda side: figures.milliseconds(side, "tpot_ms", percentile)),
            "acceptance length": [figures.cell(row, "mean_accepted_length") for row in rows],
            "SLO": [figures.cell(row, "slo_met") for row in rows],
        }
    )


def caveats(run: Run) -> list[Finding]:
    """Each code once: every error, and the warnings on the settings that the verdict rests on."""
    central = {*run.chosen, *run.contender, *(r.baseline for r in run.contender_results)}

    def matters(found: Finding, result: Result) -> bool:
        is_central = result.trial in central or not central
        return found.severity == "error" or (found.severity == "warning" and is_central)

    kept = figures.findings_of(run.results, matters)
    own = [found for found in run.findings if found.code in _ON_THE_RUN]
    first: dict[str, Finding] = {}
    for found in sorted([*kept, *own], key=lambda f: f.severity != "error"):
        first.setdefault(found.code, found)
    return [found for code, found in first.items() if code not in _IN_THE_VERDICT]


def _by_load(run: Run) -> bool:
    return len({result.workload.key for result in run.results}) > 1


def _rows(run: Run) -> Sequence[Result]:
    return (
        (run.contender_results or run.chosen_results) if _by_load(run) else most_booted(run.results)
    )
