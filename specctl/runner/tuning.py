"""`tune`: search each candidate's N, repeat close calls, then try a schedule by batch size."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from specctl.analysis import tuning
from specctl.analysis.results import results_of, sound_pairs
from specctl.common.findings import Finding, note
from specctl.common.progress import count, duration
from specctl.experiment.setting import Setting
from specctl.methods import versions
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.schedules import SCHEDULE_KEY, schedule_fault, schedule_handicap, tiers
from specctl.plan.boots import Boot, schedule
from specctl.plan.matrix import TrialMatrix
from specctl.plan.settings import baselines_of, setting_for
from specctl.record.folder import RunFolder
from specctl.record.model import LatencyLimits
from specctl.record.results import Result
from specctl.runner.local import BootRunner


@dataclass(frozen=True)
class Budget:
    boots: int | None = None  # baselines included
    seconds: float | None = None


class _Spent(Exception):
    """The next step does not fit in the budget."""


class Tuner:
    def __init__(
        self, runner: BootRunner, matrix: TrialMatrix, limits: LatencyLimits, budget: Budget
    ) -> None:
        self._runner, self._run, self._matrix = runner, RunFolder(runner.invocation.run), matrix
        self._lock, self._limits, self._budget = matrix.lock, limits, budget
        self._started = time.monotonic()
        self._baselines_booted: set[tuple[str, int]] = set()

    def tune(self) -> list[Finding]:
        rounds = range(1, self._lock.load.rounds + 1)
        try:
            self._finish_interrupted(rounds)
            self._search(rounds)
            self._repeat_close_calls()
            return self._try_schedule(rounds)
        except _Spent as spent:
            message = f"the search stopped early, at its budget of {spent}"
            return [note("budget-spent", message, "Raise it: what was measured is reused.")]

    def _finish_interrupted(self, rounds: range) -> None:
        begun = {r.setting.key: r.setting for r in self._results() if r.status == "ok" and r.n}
        self._measure(list(begun.values()), rounds)

    def _search(self, rounds: range) -> None:
        """Candidates take turns, so that a budget is shared between them."""
        searching = [candidate for candidate in self._lock.candidates if candidate.n]
        while searching:
            candidate = searching.pop(0)
            n = tuning.next_untried(candidate, self._results(), self._limits)
            if n is not None and self._measure([setting_for(self._lock, candidate, n)], rounds):
                searching.append(candidate)

    def _repeat_close_calls(self) -> None:
        """One more round for the leaders, but never at a greater cost than the whole sweep's."""
        extra = self._lock.load.rounds + 1
        contenders = tuning.close_contenders(self._results(), self._limits)
        boots = self._boots(contenders, range(extra, extra + 1))
        if len(self._run.boots()) + len(boots) <= len(self._matrix.boots()):
            self._measure(contenders, range(extra, extra + 1))

    def _try_schedule(self, rounds: range) -> list[Finding]:
        version = versions.release(self._lock.pins.vllm)
        best = tuning.schedule_setting(self._results(), self._limits)
        if not best or version not in versions.DYNAMIC_N:
            return []
        runner, lowest = self._model_runner(best), min(tiers(best.speculative))
        if version in versions.SCHEDULE_NEEDS_V1 and RUNNER_VARIABLE not in best.env:
            runner = "V1"  # vLLM falls back to it.
        if fault := schedule_fault(best.method, best.n or 0, lowest, best.serve, runner, version):
            message = f"the schedule {best.speculative[SCHEDULE_KEY]} was not tried: {fault}"
            fix = f"Use vLLM {versions.SCHEDULE_SHRINKS_DRAFT.before} or later."
            return [note("schedule-unsupported", message, fix)]
        self._measure([best], rounds)
        handicap = schedule_handicap(best.serve, runner)
        is_slowed = version in versions.TWO_RUNNERS and self._lock.pins.platform != "cpu"
        return [note("schedule-slowed", handicap)] if handicap and is_slowed else []

    def _model_runner(self, scheduled: Setting) -> str | None:
        """The one that the same server reported with a fixed N."""
        same = (scheduled.method, scheduled.draft, scheduled.serve, scheduled.env)
        for measured in self._run.measurements():
            fixed, runner = measured.boot.setting, measured.boot.readback.runner
            if (fixed.method, fixed.draft, fixed.serve, fixed.env) == same and runner:
                return runner
        return None

    def _measure(self, settings: Sequence[Setting], rounds: range) -> bool:
        boots = self._boots(settings, rounds)
        if boots:
            self._require_budget(len(boots))
            self._runner.run(boots, numbered=False)
        self._baselines_booted |= {(b.setting.key, b.round) for b in boots if not b.setting.n}
        return bool(boots)

    def _boots(self, settings: Sequence[Setting], rounds: range) -> list[Boot]:
        """One baseline a round serves the whole invocation, so it gets every workload."""
        done = sound_pairs(self._run.measurements(), self._lock.waive)
        baselines, workloads = baselines_of(self._matrix.settings), self._matrix.workloads
        return [
            boot if boot.setting.n else boot.model_copy(update={"workloads": workloads})
            for number in rounds
            for boot in schedule(settings, baselines, workloads, number, done)
            if (boot.setting.key, boot.round) not in self._baselines_booted
        ]

    def _require_budget(self, boots: int) -> None:
        most, seconds = self._budget.boots, self._budget.seconds
        if most and self._runner.started + boots > most:
            raise _Spent(count(most, "boot"))
        past = self._runner.boot_seconds
        needed = boots * sum(past) / len(past) if past else 0
        if seconds and time.monotonic() - self._started + needed > seconds:
            raise _Spent(duration(seconds))

    def _results(self) -> list[Result]:
        return results_of(self._run.measurements(), self._lock.waive)
