"""Answers beside the baseline's, and the figures on their quality."""

from collections.abc import Sequence
from itertools import islice

from specctl.common.errors import InputError
from specctl.common.text import printable
from specctl.record.answers import AnswerPair, TrialAnswers, answers_of
from specctl.record.quality import quality_figures
from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render.page import Page

PRIVATE = "This run is private, so it keeps no answers: only their grades and hashes."
_NONE = (
    "There are no answers to compare: this run has no candidate with a baseline, "
    "or it is a shared copy of a run whose dataset is not public."
)
_WITHHELD = (
    "Prompts and answers of {} are left out, because they are not public. "
    "The run's owner can include them with `specctl report --answers`."
)
_IN_REPORT, _TRIALS_IN_REPORT = 5, 24
_FAULTS = {
    "finished": "cut off",
    "calls_tools": "no tool call",
    "valid_tool_calls": "invalid tool call",
    "valid_json": "invalid JSON",
    "accuracy": "wrong",
}
_HEADINGS = {
    "valid_tool_calls": ("valid calls", "{:.0%}"),
    "valid_json": ("valid JSON", "{:.0%}"),
    "accuracy": ("accuracy", "{:.0%}"),
    "sampling_z": ("sampling Z", "{:+.1f}"),
}


def quality_columns(results: Sequence[Result]) -> dict[str, list[str]]:
    """Each heading and its cells, for the figures that any of these results has."""
    rows = [quality_figures(result.quality) for result in results]
    return {
        heading: ["-" if row[name] is None else form.format(row[name]) for row in rows]
        for name, (heading, form) in _HEADINGS.items()
        if any(row[name] is not None for row in rows)
    }


def output_of(result: Result) -> str:
    return "near-ties" if result.fidelity == "ties" else result.fidelity or "-"


def verdict_of(result: Result) -> str:
    return (result.quality and result.quality.verdict) or "-"


def passed_checks(result: Result) -> list[str]:
    """The evidence for `same`. Findings hold the rest, and `output` says what the tokens showed."""
    checks = result.quality.checks if result.quality else []
    return [one.detail for one in checks if one.verdict == "same" and one.name != "tokens"]


def summary(trial: TrialAnswers) -> str:
    text = f"{trial.differing} of {trial.answers} answers differ from the baseline's."
    if trial.is_sampled:
        text += " Sampled answers differ by chance."
    return text + (f" {len(trial.pairs)} are shown." if len(trial.pairs) < trial.answers else "")


def title(pair: AnswerPair) -> str:
    where = f"they diverge at token {pair.token}" if pair.token else "only their parsing differs"
    return f"Prompt {pair.prompt}: {where if pair.differs else 'identical'}"


def faults(marks: Sequence[str]) -> str:
    return ", ".join(_FAULTS.get(name, name) for name in marks)


def answers_page(trials: Sequence[TrialAnswers], private: bool) -> Page:
    page = Page()
    if not trials:
        page.line(PRIVATE if private else _NONE)
    for trial in trials:
        page.heading(f"{trial.label} on {trial.workload}")
        page.line(summary(trial))
        for pair in trial.pairs:
            page.line()
            page.line(title(pair))
            rows = [("asked", pair.question, ""), ("reference", pair.reference, "")]
            rows += [("both", pair.shared, "" if pair.differs else faults(pair.failed))]
            if pair.differs:
                rows += [("baseline", pair.baseline or "(ends)", faults(pair.baseline_failed))]
                rows += [("candidate", pair.candidate or "(ends)", faults(pair.failed))]
            for name, text, bad in (row for row in rows if row[1] or row[2]):
                # On one line, so that an answer cannot pass for specctl's own words.
                flat = printable(text or "").replace("\n", "\\n")
                page.line(f"  {name:<9} | {f'[{bad}] ' if bad else ''}{flat}")
    return page


def report_answers(run: Run, private: bool) -> tuple[list[TrialAnswers], str]:
    """What the report shows, and a remark on what it leaves out."""
    if private:
        return [], PRIVATE
    worse_first = sorted(run.results, key=lambda result: verdict_of(result) != "worse")
    try:
        found = answers_of(run.model_copy(update={"results": worse_first}), _IN_REPORT)
        trials = sorted(islice(found, _TRIALS_IN_REPORT), key=lambda trial: not trial.differing)
    except InputError as damage:
        return [], f"Answers are not shown. {damage.message}"
    if run.withheld:
        return trials, _WITHHELD.format(", ".join(run.withheld))
    return trials, f"`specctl show {run.id} --answers --limit 100` has more." if trials else ""
