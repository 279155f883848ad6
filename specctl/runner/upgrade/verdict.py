"""What the run of one step says: the gate's verdict, the likely cause, and what to change."""

from collections.abc import Sequence

from specctl.analysis.across_runs.gate import gate_checks
from specctl.analysis.across_runs.gate.verdicts import Check, Gate
from specctl.analysis.across_runs.likely_causes import likely_causes
from specctl.analysis.across_runs.upgrade import Step
from specctl.analysis.results import Assessed
from specctl.common.changes import Change, changes
from specctl.common.findings import Finding
from specctl.lock.model import Lock
from specctl.record.folder import LOG, RunFolder
from specctl.runner.runs.results import read_shareable
from specctl.runner.upgrade.original import NEW, OLD


def refused(to: str, findings: Sequence[Finding]) -> Step:
    details = [f"it would not start ({f.code}): {f.without_variant or f.message}" for f in findings]
    gate = Gate.of(
        Check(aspect="run", verdict="regressed", detail=d, fix=f.fix)
        for d, f in zip(details, findings, strict=True)
    )
    return Step(to=to, id=None, started=False, **dict(gate))


def judged(to: str, folder: RunFolder, includes_baseline: bool, margin: float) -> Step:
    shared = read_shareable(folder)
    run, trials = shared.run, shared.trials

    def compared(variant: str) -> list[Assessed]:
        own = [trial for trial in trials if trial.result.variant == variant]
        return [t for t in own if includes_baseline or not t.result.is_baseline]

    old, new = compared(OLD), compared(NEW)
    # Without its baseline, a candidate's own answers were not checked.
    lost = [t for t in trials if t.result.variant == NEW and t.result.status == "failed"]
    lost = lost if all(trial.result.status == "ok" for trial in new) else []
    gate = Gate.of(gate_checks(old, [*new, *lost], margin, scored=True))
    step = Step(to=to, id=run.id, **dict(gate))
    step.started = any(one.boot.boot_seconds for trial in new for one in trial.boots)
    step.vllm = folder.lock().under(NEW).pins.vllm
    if step.verdict == "safe":
        step.changes = _to_change(folder.lock())
    elif step.verdict == "regressed":
        step.causes = _causes(old, new, trials, gate)
        step.reasons += [f"Likely cause: {'; '.join(step.causes)}."] if step.causes else []
    return step


def _causes(
    old: list[Assessed], new: list[Assessed], trials: list[Assessed], gate: Gate
) -> list[str]:
    """Of the first trial that regressed and shows one."""
    by_id = {trial.result.trial: trial for trial in trials}
    before = {(trial.result.workload.key, trial.result.n): trial for trial in old}
    for after in sorted(new, key=lambda trial: trial.result.is_baseline):
        result = after.result
        checks = [check for check in gate.checks if check.trial_id == result.trial]
        pair = (before.get((result.workload.key, result.n), after), after)
        has_started = all(trial.boots[0].boot.boot_seconds for trial in pair)
        if has_started and any(check.verdict == "regressed" for check in checks):
            baselines = [by_id[t.result.baseline] for t in pair if t.result.baseline in by_id]
            if found := likely_causes(*pair, baselines, checks, [_log(one) for one in pair]):
                return found
    return []


def _log(trial: Assessed) -> str:
    path = trial.boots[0].folder.parent / LOG
    return path.read_text(errors="replace") if path.is_file() else ""


def _to_change(lock: Lock) -> list[Change]:
    """Flags that the old lock derived are among them, as a new one may derive others."""
    keys = {"image", "engine", "serve"}
    old, new = (lock.under(name).without_derived() for name in (OLD, NEW))
    return changes(old.model_dump(include=keys), new.model_dump(include=keys))
