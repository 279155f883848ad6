"""Checks on answers: each takes a trial and how its output compares, and yields findings."""

from collections.abc import Iterator

from specctl.analysis.quality.verdict import Side, compare_quality, own_quality
from specctl.analysis.trials import Trial
from specctl.common.codes import Fidelity
from specctl.common.findings import SHOW_ANSWERS, Finding, error, note, warning
from specctl.common.text import sentence
from specctl.record.quality import Check, Quality
from specctl.record.results import Output

_MANY_CUT = 0.2


def same_output(trial: Trial, output: Output) -> Iterator[Finding]:
    if output.fidelity == "mismatch":
        fix = "Do not deploy this setting. Try another attention backend or vLLM version."
        yield error("output-mismatch", sentence(str(output.fidelity_detail)), fix)
    elif output.fidelity == "inconclusive":
        fix = (
            "For a stricter check, measure at concurrency 1 with `load.survey: false`, or with "
            "VLLM_BATCH_INVARIANT=1."
        )
        yield warning("output-inconclusive", sentence(str(output.fidelity_detail)), fix)


def not_empty(trial: Trial, output: Output) -> Iterator[Finding]:
    lengths = trial.boots[0].passes[0].tokens
    if (empty := lengths.count(1)) and trial.workload.max_tokens != 1:
        message = f"{empty} of {len(lengths)} answers ended at their first token."
        yield warning("empty-responses", message, "Check the prompts and the chat template.")


def not_cut_off(trial: Trial, output: Output) -> Iterator[Finding]:
    grades = trial.boots[0].outcome.grades
    marks = grades.passes[0].get("finished", []) if grades and grades.passes else []
    if cut := marks.count(False):
        due = cut + marks.count(True)
        limit, fix = "max_tokens", "Raise or remove load.max_tokens."
        if not trial.workload.max_tokens:
            limit = "max_model_len, by a row's max_tokens, or by specctl because they did not end"
            fix = "If your service allows longer answers, raise max_model_len or the rows' limit."
        message = (
            f"{cut} of {due} answers were cut off by {limit}. Accuracy and validity cover only "
            "the answers that were not cut off."
        )
        report = warning if cut > _MANY_CUT * due else note
        yield report("answers-cut", message, fix)


CHECKS = (same_output, not_empty, not_cut_off)


def check_answers(trial: Trial, output: Output) -> list[Finding]:
    return [found for check in CHECKS for found in check(trial, output)]


def quality_of(trial: Trial, fidelity: Fidelity | None, trials: int) -> Quality | None:
    """`trials` is the number of candidates' trials in the run."""
    if (ours := side_of(trial)) is None:
        return None
    if trial.setting.is_baseline:
        return own if (own := own_quality(ours)) != Quality() else None
    theirs = side_of(trial.paired_baseline) if trial.paired_baseline else None
    if theirs is None:
        check = Check(name="baseline", verdict="inconclusive", detail="it has no baseline")
        alone = {"verdict": "inconclusive", "sampling_z": None, "checks": [check]}
        return own_quality(ours).model_copy(update=alone)
    return compare_quality(ours, theirs, fidelity, trials)


def quality_findings(quality: Quality | None) -> Iterator[Finding]:
    """The tokens and a missing baseline have findings of their own."""
    if quality is None:
        return
    for check in quality.checks:
        if check.verdict == "worse":
            fix = f"Do not deploy this setting. {SHOW_ANSWERS} compares its answers."
            yield error("quality-worse", sentence(check.detail), fix)
        elif check.verdict == "inconclusive" and check.name not in ("tokens", "baseline"):
            yield note("quality-inconclusive", sentence(check.detail), _to_settle(check, quality))


def _to_settle(check: Check, quality: Quality) -> str:
    if check.name == "finished":
        return "Raise load.max_tokens."
    if getattr(quality, check.name, None) == 0:
        return f"See why with {SHOW_ANSWERS}, or use prompts that the model can solve."
    if check.name != "sampling":
        return "Raise load.prompts to measure more answers."
    if quality.sampling_z is None:
        return "Remove that cause, or add 0 to load.temperature to compare greedy answers."
    return "Raise load.rounds, because each round tests more tokens."


def side_of(trial: Trial, rounds: int | None = None) -> Side | None:
    """The marks of its first `rounds`, and all its sampling tests. None if it was not graded."""
    grades = [measured.outcome.grades for measured in trial.boots[:rounds]]
    tests = [measured.outcome.sampling for measured in trial.boots if measured.outcome.sampling]
    return Side([*filter(None, grades)], tests) if all(grades) else None
