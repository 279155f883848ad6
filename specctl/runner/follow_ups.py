"""Boots that the results so far call for: repeats, settings that vary N, and further rounds."""

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from specctl.analysis.choose import choose, losers, next_round
from specctl.analysis.recorded import trials_under
from specctl.analysis.results import Assessed, assess, is_disturbed, settled_units
from specctl.analysis.scan import Scan, overlooked, read_scans, scans_due
from specctl.analysis.trials import pairs_by_unit
from specctl.analysis.tune import steps, varying
from specctl.common.findings import Finding, note
from specctl.common.progress import count, duration, log
from specctl.experiment.machine import Readback
from specctl.experiment.setting import Setting
from specctl.methods import versions
from specctl.methods.runners import RUNNER_VARIABLE
from specctl.methods.schedules import (
    ADAPTIVE_KEY,
    SCHEDULE_KEY,
    schedule_fault,
    schedule_handicap,
    tiers,
)
from specctl.planning.boots import Boot, Unit, schedule
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import not_scanned, scan_boots
from specctl.planning.settings import baselines_of
from specctl.record.folder import Measurement, RunFolder, settled_by
from specctl.runner.boot.runner import BootRunner

_BOOTS_AFTER_A_SCAN = 2  # its best N as measured, and its best if cut blocks cost nothing extra


@dataclass(frozen=True)
class Budget:
    boots: int | None = None  # baselines included
    seconds: float | None = None


class BudgetSpent(Exception):
    """The next step does not fit in the budget."""


class FollowUps:
    def __init__(self, runner: BootRunner, matrix: TrialMatrix, budget: Budget) -> None:
        self.run, self.matrix = RunFolder(runner.invocation.run), matrix
        self.rounds = range(1, matrix.lock.load.first_rounds + 1)
        self._runner, self._lock, self._budget = runner, matrix.lock, budget
        self._started = time.monotonic()
        self._repeated: set[Unit] = set()

    def after_sweep(self) -> list[Finding]:
        """A recipe that states its rounds gets no further round, and no setting that varies N."""
        if self._lock.load.rounds:
            return []
        self.repeat_disturbed()
        findings = self.try_varying_n(only_if_needed=True)
        self.settle_verdict()
        # The further rounds may have shown a loss that a varying N avoids, or failed to clear one.
        if not any(trial.setting.is_scheduled for trial in self.trials()):
            best = choose(self.trials()).best
            is_uncleared = best and best.wins and best.seems_to_lose
            findings = self.try_varying_n(only_if_needed=not is_uncleared) or findings
            self.settle_verdict()
        return findings

    def sweep_by_scans(self) -> list[Finding]:
        """Like a sweep, without the boots that its scans spare."""
        findings = self.scan()
        self._boot_unspared()
        self.finish_begun()
        findings += self.after_sweep()
        while self._boot_unspared() or self.boot_overlooked():
            self.settle_verdict()
        return findings

    def finish_begun(self) -> None:
        """Complete the settings that have only some of their trials, as after an interruption.

        Trials that were only reused are no reason to boot an N that a scan spares.
        """
        spared, begun = self._spared(), {}
        for trial in self.trials():
            is_wanted = not (trial.result.reused_from and trial.setting.key in spared)
            if trial.setting.n and trial.result.status == "ok" and is_wanted:
                begun[trial.setting.key] = trial.setting
        self.measure([*begun.values()], self.rounds)

    def _spared(self) -> set[str]:
        return {key for scan in self.scans() for key in scan.spared}

    def _boot_unspared(self) -> bool:
        """Whether any was left. A boot that rules its setting out makes a scan choose another."""
        has_booted = self.measure(self.matrix.without(self._spared()).settings, self.rounds)
        if has_booted:
            self._boot_unspared()
        return has_booted

    def boot_overlooked(self) -> bool:
        """Whether a load still lacked its best N. Only one is booted, as it may suit others."""
        if not (scans := self.scans()):
            return False
        wanted = overlooked(scans, trials_under(self._lock, self.run.measurements()))
        return any(self.measure([trial.setting], self.rounds) for trial in wanted.values())

    def scan(self) -> list[Finding]:
        """Measure the scans that are due. Call it first: later boots share their baselines."""
        families = scans_due(self.matrix, self.run.measurements(with_scans=True))
        boots = scan_boots(families, self.matrix.settings, self.matrix.workloads)
        needed = len(boots) + _BOOTS_AFTER_A_SCAN * len(families)
        if self._budget.seconds or needed > (self._budget.boots or needed):
            what = "is not scanned, because the budget might end before its best N is booted"
            return [not_scanned(family, what) for family in families]
        likely = [boot.model_copy(update={"scan": []}) for boot in boots if boot.scan]
        self._runner.run(boots, numbered=False, then=likely)
        if boots and not self._lock.load.rounds:  # One boot may save the scan, and so several.
            self._measure_again(self._disturbed_baselines())
        return []

    def scans(self) -> list[Scan]:
        """Those that can be believed."""
        scans = read_scans(self.matrix, self.run.measurements(with_scans=True))
        return [scan for scan in scans if not scan.doubt]

    def settle_verdict(self) -> None:
        """Boot again while the verdict depends on a disturbance, or on the drift between boots."""
        while not self._lock.load.rounds:
            self.repeat_disturbed()
            if not (step := next_round(self.trials())):
                return
            number, settings = step
            log.info(
                "Drift between boots could still change the verdict on %s, so round %d follows.",
                " and ".join(setting.label for setting in settings),
                number,
            )
            if not self.measure(settings, [number]):
                return

    def repeat_disturbed(self) -> None:
        """Baselines go first. It ends at a repeat that shows the machine to be still busy."""
        if self._lock.load.rounds:
            return
        self._repeat(self._disturbed_baselines())
        if self._disturbed_baselines():
            return
        for key in dict.fromkeys(one.unit[0] for one in self._disturbed() if one.boot.setting.n):
            if self._repeat(self._disturbed(key)) and self._disturbed(key):
                return

    def _disturbed(self, setting_key: str | None = None) -> list[Measurement]:
        """Those that count, and whose own timing or whose baseline's was disturbed."""
        pairs = pairs_by_unit(self.run.measurements()).values()
        own = (pair for pair in pairs if setting_key in (None, pair.measured.unit[0]))
        return [one.measured for one in own if one.is_whole and is_disturbed(one, self._lock.waive)]

    def _disturbed_baselines(self) -> list[Measurement]:
        """Those of this invocation, whose candidates would be paired with a repeat."""
        plain = (one for one in self._disturbed() if one.boot.setting.is_baseline)
        return [one for one in plain if one.boot.invocation == self._runner.invocation.id]

    def _repeat(self, disturbed: Sequence[Measurement]) -> bool:
        """Whether any was left. Each is measured only once more."""
        left = [one for one in disturbed if one.unit not in self._repeated]
        self._repeated |= settled_by(left)
        self._measure_again(left)
        return bool(left)

    def _measure_again(self, disturbed: Sequence[Measurement]) -> None:
        # A boot must hold the points beyond its curve's end, to record that they are not needed.
        units = settled_by(disturbed)
        boots = {(one.boot.setting.key, one.boot.round): one.boot for one in disturbed}
        for boot in boots.values():
            log.info("%s: Its timing was disturbed, so it is measured again.", boot.setting.label)
            self.measure([boot.setting], [boot.round], again=units)

    def try_varying_n(self, only_if_needed: bool = False) -> list[Finding]:
        """Derive a schedule of N by batch size, and a setting with adaptive verification."""
        findings = []
        for trials in steps.by_variant(self._at_every_n()):
            if only_if_needed and not varying.no_fixed_n_suits(trials):
                continue
            if best := self._derived_schedule(trials[0].setting) or varying.schedule_setting(
                trials
            ):
                findings += self._try_schedule(best)
            findings += _passed_over(trials)
            if base := varying.setting_to_adapt(self.matrix.settings, trials):
                self._try_adaptive(base)
        return findings

    def _derived_schedule(self, like: Setting) -> Setting | None:
        """A variant gets one schedule, even if a resumed run knows more than its first try did."""
        own = (t.setting for t in self.trials() if t.setting.variant == like.variant)
        return next((s for s in own if s.is_scheduled and s.key not in self.matrix.by_key), None)

    def _at_every_n(self) -> list[Assessed]:
        """The recipe's own settings. A scan stands in for its candidate's boots, since it has
        every N on one server, except where either of them seems to lose."""
        booted = [trial for trial in self.trials() if trial.setting.key in self.matrix.by_key]
        every = [trial for scan in self.scans() for trial in scan.trials]
        lost = losers(booted, even_apparent=True) | losers(every, even_apparent=True)
        disputed = {t.boots[0].unit[:2] for t in lost} & {t.boots[0].unit[:2] for t in booted}
        scanned = [trial for trial in every if trial.boots[0].unit[:2] not in disputed]
        units = {trial.boots[0].unit[:2] for trial in scanned if trial.setting.n}
        booted = [trial for trial in booted if trial.boots[0].unit[:2] not in units]
        return list({trial.id: trial for trial in (*scanned, *booted)}.values())

    def _try_adaptive(self, base: Setting) -> None:
        adaptive = base.derive(ADAPTIVE_KEY, True)
        is_stated = adaptive.key in self.matrix.by_key  # as another candidate
        can_run = self._runner.invocation.kit.is_adaptable(base)
        if can_run and not is_stated and self._as_reported(base).runner != "V1":
            self.measure([adaptive], self.rounds)

    def _try_schedule(self, best: Setting) -> list[Finding]:
        server = self._as_reported(best.without(SCHEDULE_KEY))
        version = versions.release(server.vllm if best.engine else self._lock.pins.vllm)
        if version not in versions.DYNAMIC_N:
            return []
        runner, lowest = server.runner, min(tiers(best.speculative))
        if version in versions.SCHEDULE_NEEDS_V1 and RUNNER_VARIABLE not in best.env:
            runner = "V1"  # vLLM falls back to it.
        if fault := schedule_fault(best.method, best.n or 0, lowest, best.serve, runner, version):
            message = f"The schedule {best.speculative[SCHEDULE_KEY]} was not tried: {fault}"
            fix = f"Use vLLM {versions.SCHEDULE_SHRINKS_DRAFT.before} or later."
            return [note("schedule-unsupported", message, fix)]
        self.measure([best], self.rounds)
        handicap = schedule_handicap(best.serve, runner)
        is_slowed = version in versions.TWO_RUNNERS and self._lock.pins.platform != "cpu"
        return [note("schedule-slowed", handicap)] if handicap and is_slowed else []

    def _as_reported(self, fixed: Setting) -> Readback:
        """What its server said of itself, at any N."""
        own = (boot for boot in self.run.boots() if steps.are_relatives(boot.setting, fixed))
        return next((boot.readback for boot in own if boot.boot_seconds), Readback())

    def trials(self) -> list[Assessed]:
        """Those of this matrix. On a cluster, other jobs write other settings to the same run."""
        own = self.matrix.by_key
        measurements = (m for m in self.run.measurements() if own.keys() & m.boot.setting.lineage)
        return assess(measurements, self._lock.waive, self._lock.slo, self._lock.cost)

    def measure(
        self,
        settings: Sequence[Setting],
        rounds: Sequence[int],
        later: Sequence[Setting] = (),
        again: Collection[Unit] = (),
    ) -> bool:
        """Whether anything was left to boot. `later` count in the estimate of the time left."""
        if not (boots := self.boots(settings, rounds, again)):
            return False
        self._require_budget(len(boots))
        most = self._budget.boots
        room = most - self._runner.started - len(boots) if most else None
        then = [boot for boot in self.boots(later, rounds) if boot not in boots]
        self._runner.run(boots, numbered=False, then=then[:room])
        return True

    def boots(
        self, settings: Sequence[Setting], rounds: Iterable[int], again: Collection[Unit] = ()
    ) -> list[Boot]:
        """One baseline a round serves the whole invocation, so it gets every workload."""
        measurements, workloads = self.run.measurements(), self.matrix.workloads
        own = (m for m in measurements if m.boot.invocation == self._runner.invocation.id)
        tried = settled_by(own) - {*again}
        done = {*settled_units(measurements, self._lock.waive), *tried} - {*again}
        baselines, boots = baselines_of(self.matrix.settings), []
        for number in rounds:
            for boot in schedule(settings, baselines, workloads, number, done):
                if boot.setting.n:
                    boots.append(boot)
                elif left := [
                    w for w in workloads if (boot.setting.key, w.key, number) not in tried
                ]:
                    boots.append(boot.model_copy(update={"workloads": left}))
        return boots

    def _require_budget(self, boots: int) -> None:
        most, seconds = self._budget.boots, self._budget.seconds
        if most and self._runner.started + boots > most:
            raise BudgetSpent(count(most, "boot"))
        past = self._runner.boot_seconds
        needed = boots * sum(past) / len(past) if past else 0
        if seconds and time.monotonic() - self._started + needed > seconds:
            raise BudgetSpent(duration(seconds))


def _passed_over(trials: Sequence[Assessed]) -> list[Finding]:
    """The schedule that a later vLLM would make the best."""
    ideal = varying.schedule_setting(trials, may_miss_graphs=True)
    if not ideal or ideal == varying.schedule_setting(trials):
        return []
    message = (
        f"The schedule {ideal.speculative[SCHEDULE_KEY]} was not tried, because this vLLM would "
        "run it without full CUDA graphs at some batch sizes."
    )
    fix = f"Use vLLM {versions.SCHEDULE_MISSES_GRAPHS.before} or later."
    return [note("schedule-slowed", message, fix)]
