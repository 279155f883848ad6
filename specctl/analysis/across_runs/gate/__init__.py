"""Is B no worse than A? It passes only on evidence: whatever is not shown fails."""

from collections.abc import Iterator, Sequence
from itertools import product

from specctl.analysis.across_runs.gate.answers import output_check, quality_checks, seeded_check
from specctl.analysis.across_runs.gate.figures import counted_checks, timed_checks
from specctl.analysis.across_runs.gate.verdicts import Aspect, Check, unproved
from specctl.analysis.across_runs.matching import changed_answers, match_trials, other_load
from specctl.analysis.compare import MARGIN
from specctl.analysis.recorded import Recorded
from specctl.analysis.results import Assessed
from specctl.record.results import Result
from specctl.record.run import Run

_FAULTS: dict[str, Aspect] = {
    "output-mismatch": "output",
    "nan-logprobs": "output",
    "quality-worse": "quality",
    "acceptance-collapse": "acceptance",
}


def gate_checks(
    a: Sequence[Assessed], b: Sequence[Assessed], margin: float = MARGIN, scored: bool = False
) -> list[Check]:
    """Every check on every trial of A. With `scored`, both were compared with one original run."""
    matched, only_in_a, only_in_b = match_trials(a, b)
    others = list(_other_variants(matched, only_in_b, {trial.setting.variant for trial in a}))
    pairs = [*matched, *others]
    checks = [
        _on(new.result, check)
        for old, new in pairs
        for check in _checks(old, new, pairs, margin, scored)
    ]
    missing = unproved("run", "B has no such trial", "Measure it in B too.")
    checks += [_on(trial.result, missing) for trial in only_in_a]
    compared = {new.setting.variant for _, new in pairs}
    for result in (t.result for t in only_in_b if all(t is not new for _, new in others)):
        if result.status == "failed":
            checks.append(_on(result, _failure(result, "B")))
        elif result.variant not in compared:  # Else a sound variant would pass for all of B.
            checks.append(_on(result, unproved("run", "A has no such variant")))
    return checks


def _other_variants(
    matched: Sequence[tuple[Assessed, Assessed]], left: Sequence[Assessed], in_a: set[str | None]
) -> Iterator[tuple[Assessed, Assessed]]:
    """A trial of A is compared with every variant of B, and not just with the fastest."""
    for trial, (old, new) in product(left, matched):
        alike = [(t.workload.key, t.setting.candidate, t.setting.n) for t in (trial, new)]
        if trial.setting.variant not in in_a and alike[0] == alike[1]:
            yield old, trial


def unfinished(a: Run, b: Run) -> list[Check]:
    return [
        unproved("run", f"run {run.id} is {run.status}, not finished", "Let it finish.")
        for run in (a, b)
        if run.status not in ("finished", "failed")
    ]


def without_scanned(a: Recorded, b: Recorded) -> tuple[list[Assessed], list[Check]]:
    """A's trials without each N that B only scanned, and the checks that stay open for those.

    Another N cannot stand in for it, since it differs in speed for reasons of its own. It needs
    no check if A did not advise it, and both runs booted another N of the same candidate.
    """
    ours, theirs = ({(t.setting.candidate, t.setting.n) for t in run.trials} for run in (a, b))
    scanned = {(r.candidate, r.n) for r in b.run.results if r.measured_on == "scan"} - theirs
    compared = {candidate for candidate, _ in ours & theirs}
    fix = "Apply B again with `--set load.scan=false`."
    kept, checks = [], []
    for trial in a.trials:
        if (trial.setting.candidate, trial.setting.n) not in scanned:
            kept.append(trial)
        elif trial.id in a.run.contender or trial.setting.candidate not in compared:
            checks.append(_on(trial.result, unproved("run", "B measured it only in a scan", fix)))
    return kept, checks


def trial_name(result: Result) -> str:
    return f"{result.label} on {result.workload_label}"


def _checks(
    a: Assessed,
    b: Assessed,
    pairs: Sequence[tuple[Assessed, Assessed]],
    margin: float,
    scored: bool,
) -> Iterator[Check]:
    if obstacle := _obstacle(a, b):
        yield obstacle
        return
    yield from timed_checks(a, b, margin)
    yield from counted_checks(a, b, margin)
    output = output_check(a, b, scored)
    if output and output.verdict == "inconclusive" and _follows_its_baseline(b, pairs, scored):
        detail = "its answers match its baseline's except at near-ties, and those match A's"
        output = Check(aspect="output", verdict="safe", detail=detail)
    if output or b.result.can_repeat:
        yield output or unproved("output", "one of the runs kept no greedy answers to compare")
    elif not _is_vouched_for(b, pairs):
        yield seeded_check(a, b)
    is_identical = changed_answers(a.result, b.result) == 0 and not b.result.is_sampled
    yield from quality_checks(a, b, is_identical, len(pairs))


def _obstacle(a: Assessed, b: Assessed) -> Check | None:
    old, new = a.result, b.result
    if old.status == "failed":
        return _failure(old, "A")
    if difference := other_load(old, new):
        return unproved("run", difference, "Give both the same dataset and load.")
    if new.status == "failed":
        return _failure(new, "B").model_copy(update={"verdict": "regressed"})
    if set(old.boot_ids) & set(new.boot_ids):
        return unproved("run", "A and B share their measurements", "Apply B with --fresh.")
    for side, trial in (("A", a), ("B", b)):
        if any(found.code == "unfaithful-sampler" for found in trial.result.findings):
            detail = f"{side}'s rejection sampler does not verify drafts exactly"
            return unproved("run", detail, "Use the standard sampler.")
    return None


def _failure(result: Result, side: str) -> Check:
    errors = [found for found in result.findings if found.severity == "error"]
    why = f" ({errors[0].code}): {errors[0].message}" if errors else ""
    aspect = _FAULTS.get(errors[0].code, "run") if errors else "run"
    return unproved(aspect, f"it failed in {side}{why}")


def _is_vouched_for(b: Assessed, pairs: Sequence[tuple[Assessed, Assessed]]) -> bool:
    """Whether other checks would catch a model that computes wrongly."""
    same_server = (new.result for _, new in pairs if new.result.setting.key == b.result.setting.key)
    is_graded = b.result.quality is not None and b.result.quality.accuracy is not None
    return is_graded or any(result.can_repeat for result in same_server)


def _follows_its_baseline(
    b: Assessed, pairs: Sequence[tuple[Assessed, Assessed]], scored: bool
) -> bool:
    plain = [pair for pair in pairs if pair[1].result.trial == b.result.baseline]
    outputs = [output_check(*pair, scored) for pair in plain if not _obstacle(*pair)]
    is_plain_safe = any(check and check.verdict == "safe" for check in outputs)
    return is_plain_safe and b.result.fidelity in ("identical", "ties")


def _on(result: Result, check: Check) -> Check:
    return check.model_copy(update={"trial": trial_name(result), "trial_id": result.trial})
