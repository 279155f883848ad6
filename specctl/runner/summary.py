"""From a run's record to the one object that holds all its figures and its verdict."""

from collections.abc import Sequence
from pathlib import Path

from specctl.analysis.choose import Decision, choose
from specctl.analysis.expectations import compare_with_expected
from specctl.analysis.recorded import given_up, in_order, trials_under
from specctl.analysis.results import Assessed, by_workload
from specctl.analysis.scan import Scan, overlooked, read_scans, steps_of
from specctl.analysis.tune.steps import predictions
from specctl.analysis.variants import judge_variants
from specctl.common.findings import SHOW_ANSWERS, Finding, note
from specctl.common.version import __version__
from specctl.lock.model import Lock
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import not_scanned, obstacles
from specctl.record.decision import Recommendation, VariantVerdict
from specctl.record.folder import LOG, Measurement
from specctl.record.model import BootRecord, RunInfo
from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render import advice
from specctl.render.decision import decision_lines


def summarize(info: RunInfo, lock: Lock, measurements: Sequence[Measurement], folder: Path) -> Run:
    """`measurements` may include those of scans, which add results and decide nothing."""
    trials = trials_under(lock, measurements)
    scans, remarks = _scans(info, lock, measurements)
    remarks += map(_left_out, given_up(lock, measurements).values())
    results = [_naming_run(result, info.id) for result in _with_scanned(lock, trials, scans)]
    names = [variant.name for variant in lock.vary or ()]
    variants = judge_variants(names, trials, is_sweep=info.kind == "apply")
    # The settings that an unfinished run has yet to measure may be the best.
    has_ended = info.status in ("finished", "failed")
    decision = choose(trials, variants) if has_ended else Decision("undecided")
    boots = [measured.boot for measured in measurements]
    machine = boots[-1].machine if boots else None
    limits_met = {trial.result.slo_met for trial in trials if trial.result.status == "ok"}
    is_search, faster = info.kind == "tune" and not scans, overlooked(scans, trials)
    run = Run(
        **info.model_dump(include={"id", "name", "kind", "status", "created", "reproduces"}),
        version=info.version,
        specctl=__version__,
        model=lock.model,
        vllm=_releases(lock, boots),
        machine=machine,
        folder=folder,
        findings=[*info.findings, *remarks],
        results=results,
        recommendations=[
            _recommendation(group, variants, lock, is_search, faster.get(key))
            for key, group in by_workload(trials).items()
            if any(trial.paired_baseline and trial.result.status == "ok" for trial in group)
        ],
        variants=variants,
        expected=compare_with_expected(lock.expect, results, machine),
        slo=lock.slo,
        slo_met=True if True in limits_met else False if limits_met == {False} else None,
    )
    return with_decision(run, decision, lock, scans)


def with_decision(run: Run, decision: Decision, lock: Lock, scans: Sequence[Scan] = ()) -> Run:
    chosen = decision.best if decision.verdict != "undecided" else None
    facts = {
        "verdict": decision.verdict,
        "chosen": [trial.id for trial in chosen.trials] if chosen else [],
        "contender": [t.id for t in decision.contender.trials] if decision.contender else [],
        "reasons": [reason for candidate in decision.candidates for reason in candidate.reasons],
    }
    scanned = in_order(lock, (trial for scan in scans for trial in scan.results))
    rejected = scans if decision.verdict == "plain" else ()
    in_scans = [r for scan in rejected for c in choose(scan.trials).candidates for r in c.reasons]
    results = [trial.result for trial in scanned]
    lines = decision_lines(run.model_copy(update=facts), lock, results, in_scans)
    return run.model_copy(update={**facts, "decision": lines})


def _scans(
    info: RunInfo, lock: Lock, measurements: Sequence[Measurement]
) -> tuple[list[Scan], list[Finding]]:
    """Those that can be believed, and why there are no others."""
    if info.reproduces:
        return [], []
    matrix = TrialMatrix.of(lock)
    scans, remarks = read_scans(matrix, measurements), list(obstacles(lock, matrix.settings))
    for scan in (scan for scan in scans if scan.doubt):
        remarks.append(not_scanned(scan.family, f"has a scan that is not used: {scan.doubt}"))
    remarks += [_uneven_cpu(trials) for scan in scans if (trials := scan.on_an_uneven_cpu)]
    return [scan for scan in scans if not scan.doubt], remarks


def _uneven_cpu(trials: Sequence[Assessed]) -> Finding:
    loads = " and ".join(dict.fromkeys(trial.load.label for trial in trials))
    message = (
        f"The host's CPU changed its speed during the scan of `{trials[0].setting.candidate}` at "
        f"{loads}, so the scan's figures there are not shown."
    )
    fix = "To see them, measure on a host whose cores are not shared or throttled."
    return note("cpu-speed-changed", message, fix)


def _left_out(failed: Result) -> Finding:
    cause = next((found for found in failed.findings if found.severity == "error"), None)
    why = f": {cause.message.rstrip('.')}" if cause else ""
    message = f"{failed.label} was tried in addition, and is left out because it failed{why}."
    log = f"boots/{failed.boot_ids[-1]}/{LOG}"
    return note("extra-setting-failed", message, f"Its server's log is {log} in the run folder.")


def _with_scanned(lock: Lock, trials: Sequence[Assessed], scans: Sequence[Scan]) -> list[Result]:
    """An ordinary boot's result replaces the scan's, and takes over the times of its steps."""
    scanned = {t.boots[0].unit[:2]: t for scan in scans for t in scan.results}
    booted = {trial.boots[0].unit[:2] for trial in trials}
    added = [trial for key, trial in scanned.items() if key not in booted]
    lacking = {trial.result.baseline for trial in added} - {trial.id for trial in trials}
    added += {t.id: t for scan in scans for t in scan.trials if t.id in lacking}.values()

    def result(trial: Assessed) -> Result:
        source = scanned.get(trial.boots[0].unit[:2])
        if not (steps := source and steps_of(source.boots[0])):
            return trial.result
        return trial.result.model_copy(update={"step_ms": steps.ms, "in_graph": steps.in_graph})

    return [result(trial) for trial in in_order(lock, [*trials, *added])]


def _naming_run(result: Result, run_id: str) -> Result:
    """So that the command in a finding's fix works as it is printed."""
    command = SHOW_ANSWERS.replace("RUN", run_id)
    findings = [
        found.model_copy(update={"fix": found.fix and found.fix.replace(SHOW_ANSWERS, command)})
        for found in result.findings
    ]
    return result.model_copy(update={"findings": findings})


def _recommendation(
    trials: Sequence[Assessed],
    variants: Sequence[VariantVerdict],
    lock: Lock,
    is_search: bool,
    faster: Assessed | None,
) -> Recommendation:
    """`faster` is a scan's trial that beats all of these."""
    decision = Decision("undecided") if faster else choose(trials, variants)
    workload = trials[0].workload
    best = decision.best.results[0] if decision.best else None
    tied = [contender.results[0] for contender in decision.ties]
    results = [trial.result for trial in trials]
    allowed = {candidate.name: candidate.n or [] for candidate in lock.candidates}
    is_predicted = is_search and best and best.candidate in allowed
    return Recommendation(
        **workload.model_dump(include={"dataset", "concurrency", "rate", "temperature"}),
        **{
            key: getattr(best, key, None)
            for key in ("trial", "candidate", "method", "n", "variant")
        },
        workload=workload.key,
        verdict=decision.verdict,
        speedup=best.speedup if best and best.speedup_verdict != "inconclusive" else None,
        summary=advice.unbooted(faster.result)
        if faster
        else advice.summary(decision.verdict, best, results),
        overlooked=faster.id if faster else None,
        tied=[result.trial for result in tied],
        advice=list(advice.advice(best, tied, results, allowed)) if best else [],
        predicted=predictions(best.setting, allowed[best.candidate], trials)
        if best and is_predicted
        else {},
    )


def _releases(lock: Lock, boots: Sequence[BootRecord]) -> str | None:
    """As the servers said it, or else as locked. Variants may have several."""
    if read := lock.pins.servers:
        return " and ".join(dict.fromkeys(one.vllm for one in read.values() if one.vllm)) or None
    said = {boot.setting.variant: boot.readback.vllm for boot in boots[::-1] if boot.readback.vllm}
    names: list[str | None] = [variant.name for variant in lock.vary or ()]
    each = (said.get(name) or lock.under(name).pins.vllm for name in names or [None])
    return " and ".join(dict.fromkeys(filter(None, each))) or None
