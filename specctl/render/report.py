"""The HTML report: one file, with no script and nothing to fetch."""

import re
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from specctl.analysis.across_runs.diff import Diff
from specctl.analysis.across_runs.gate import trial_name
from specctl.analysis.across_runs.gate.verdicts import fixes
from specctl.analysis.recorded import Recorded
from specctl.experiment.figures import Place
from specctl.experiment.slo import Slo
from specctl.lock.files import lock_text
from specctl.lock.model import Lock
from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render import answers, charts, figures, summary
from specctl.render.comparisons import changes_page
from specctl.render.first_page import key_figures, limits_of, quality_evidence
from specctl.render.load_charts import load_charts
from specctl.render.page import COLOURS, Table
from specctl.render.runs import expected_table, workload_page
from specctl.render.templates import render

_MOST_CHARTED = 24  # workloads, or trials of a comparison
_TERMS = {
    "ngram": "a way of drafting that copies from the prompt, and needs no second model.",
    "Baseline": "the same server without speculation.",
    "N": "how many tokens the draft guesses ahead in each step. The model then checks them.",
    "Step": "one run of the model, which without speculation adds one token to each answer.",
    "Prefills": "the time that the model spends reading prompts.",
    "Scan": "a quick comparison that chooses which N is then measured in full.",
    "Concurrency": "the number of requests that the server works on at once.",
    "Highest rate": "the most requests per second that one server handles within your limits.",
    "Speed-up": "speed as a multiple of the baseline's, with its 95% confidence interval.",
    "TTFT": "time to first token, or how long a user waits for an answer to begin.",
    "TPOT": "time per output token, or how slowly the rest of the answer arrives.",
    "Acceptance length": "the tokens gained from one check of a draft. At 1, no guess was right.",
    "SLO": "your limits on latency.",
}


def report(
    runs: Sequence[Recorded], commands: Mapping[str, str | None], diff: Diff | None = None
) -> str:
    """`commands` deploy each run's verdict, by its id. `diff` compares two runs, with a gate."""
    views = [_view(found.run, found.lock, commands.get(found.run.id)) for found in runs]
    comparison = _comparison(runs[0].run, runs[1].run, diff) if diff else None
    return render(
        "report.html.j2", runs=views, comparison=comparison, f=figures, a=answers, colours=COLOURS
    )


def _view(run: Run, lock: Lock, command: str | None) -> dict[str, Any]:
    groups = figures.by_workload(run.results)
    table, drawn = summary.curve_table(run), set[str]()
    return {
        "run": run,
        "cards": list(key_figures(run, lock)),
        "table": table,
        "caption": table and summary.curve_caption(run),
        "terms": _terms(run, table),
        "quality": quality_evidence(run),
        "caveats": [*limits_of(run, lock), *summary.caveats(run)],
        "command": command,
        "workloads": [
            _workload(run, results, drawn if place < _MOST_CHARTED else None)
            for place, results in enumerate(groups)
        ],
        "under_load": _under_load(run.results, lock.slo),
        "expected": expected_table(run),
        "answers": answers.report_answers(run, lock.private),
        "pins": _pins(run, lock),
        "lock": lock_text(lock),
    }


def _terms(run: Run, table: Table | None) -> dict[str, str]:
    """Those that the first page uses."""
    text = " ".join([*run.decision, *(table.fitted(sys.maxsize)[0].columns if table else ())])
    return {
        term: meaning
        for term, meaning in _TERMS.items()
        if re.search(rf"\b{term}\b", text, re.IGNORECASE)
    }


def _workload(run: Run, results: list[Result], drawn: set[str] | None) -> dict[str, Any]:
    """`drawn` holds the charts of earlier workloads, which are not repeated. None draws none."""
    drawings = (
        ("Speed-up against N", charts.speedup_by_n),
        ("Acceptance by position", charts.acceptance_by_position),
        ("Tokens per step, by category", charts.acceptance_by_category),
        ("The parts of a step", charts.parts_of_a_step),
        ("TPOT", charts.time_per_token),
    )
    titled = []
    for title, draw in drawings:
        if drawn is not None and (svg := draw(results)) and svg not in drawn:
            drawn.add(svg)
            titled.append((title, svg))
    return {
        "results": results,
        "charts": titled,
        "page": workload_page(run, results, Place.REPORT),
    }


def _comparison(a: Run, b: Run, diff: Diff) -> dict[str, Any]:
    all_checks = diff.gate.checks if diff.gate else []
    matched = {row.b.trial for row in diff.results}
    trials = [
        {
            "row": row,
            "tables": [
                Table.of({"run": "AB", **figures.columns((row.a, row.b), Place.REPORT)}),
                Table.of({"run": "AB", **figures.latency_columns((row.a, row.b), b.slo)}),
            ],
            "chart": charts.acceptance_by_position((row.a, row.b), ("A", "B"))
            if place < _MOST_CHARTED
            else None,
            "checks": [check for check in all_checks if check.trial_id == row.b.trial],
        }
        for place, row in enumerate(diff.results)
    ]
    return {
        "runs": {"A": a, "B": b},
        "changes": changes_page(diff.changes),
        "gate": diff.gate,
        "fixes": fixes(all_checks),
        "trials": trials,
        "unmatched": [check for check in all_checks if check.trial_id not in matched],
        "only_in_b": [trial_name(result) for result in diff.only_in_b],
    }


def _under_load(results: Sequence[Result], slo: Slo | None) -> dict[str, list[tuple[str, str]]]:
    """Titled charts, by dataset and temperature."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        parts = (result.dataset, f"temperature {result.temperature:g}")
        groups[", ".join(filter(None, (*parts, result.workload.template_label)))].append(result)
    drawn = {name: [*load_charts(group, slo)] for name, group in groups.items()}
    return {name: titled for name, titled in drawn.items() if titled}


def _pins(run: Run, lock: Lock) -> list[tuple[str, str]]:
    pins = lock.pins
    rows = [("Model", lock.model)]
    rows += [(f"Draft of {c.name}", c.draft) for c in lock.candidates if c.draft]
    rows += [(f"Content of {role}", digest) for role, digest in pins.folders.items()]
    suffixes = [f" of {variant.name}" for variant in lock.vary or ()] or [""]
    rows += [(f"Server {name}", url) for name, url in (lock.servers or {}).items()]
    for of, one in zip(suffixes, [] if lock.servers else lock.each_variant(), strict=False):
        rows += [(f"Image{of}", one.image) if one.image else (f"Engine{of}", str(one.engine))]
    rows += [("vLLM", run.vllm or "unknown")]
    rows += [(f"Prompts of {name}", pin.sha256) for name, pin in pins.prompts.items()]
    if machine := run.machine:
        software = [
            machine.driver and f"driver {machine.driver}",
            machine.rocm and f"ROCm {machine.rocm}",
        ]
        rows += [("Machine", ", ".join(filter(None, [machine.summary, *software])))]
    return rows + [("Not pinned", name) for name in pins.unpinned]
