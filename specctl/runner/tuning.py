"""`tune`: search each candidate's N, repeat close calls, then follow up as a sweep does."""

from specctl.analysis.tune import steps
from specctl.common.findings import Finding, note
from specctl.runner.follow_ups import BudgetSpent, FollowUps


def tune(run: FollowUps) -> list[Finding]:
    findings = []
    try:
        findings += run.scan()
        run.finish_begun()
        _search(run)
        run.repeat_disturbed()
        _repeat_close_calls(run)
        findings += run.try_varying_n()
        run.settle_verdict()
        while _boot_chosen(run) or run.boot_overlooked():
            run.settle_verdict()
    except BudgetSpent as spent:
        message = f"The search stopped early, at its budget of {spent}."
        fix = "Raise the budget. What was measured is reused."
        findings.append(note("budget-spent", message, fix))
    return findings


def _boot_chosen(run: FollowUps) -> bool:
    """Whether any was left. A boot that rules its setting out makes a scan choose another."""
    return run.measure([setting for scan in run.scans() for setting in scan.chosen], run.rounds)


def _search(run: FollowUps) -> None:
    """Candidates take turns, so that a budget is shared between them."""
    while _boot_chosen(run):
        pass
    scanned = {scan.family[0].candidate for scan in run.scans()}
    searching = steps.families(s for s in run.matrix.settings if s.candidate not in scanned)
    while searching:
        family, trials = searching.pop(0), run.trials()
        if setting := steps.next_untried(family, trials):
            begun = [setting, *(trial.setting for trial in trials)]
            later = [s for f in (*searching, family) for s in steps.likely_to_follow(f, begun)]
            if run.measure([setting], run.rounds, later):
                searching.append(family)


def _repeat_close_calls(run: FollowUps) -> None:
    """One more round for the leaders, but never at a greater cost than the whole sweep's."""
    extra, contenders = [run.rounds.stop], steps.close_contenders(run.trials())
    if len(run.run.boots()) + len(run.boots(contenders, extra)) <= len(run.matrix.boots()):
        run.measure(contenders, extra)
