"""One scan: a server that is started at a draft's largest N, and switched between all of them.

Each N has a boot record of its own, and goes through the same trials as any other server.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from specctl.analysis.scan import among_the_fastest, too_close_to_call, unlike_a_boot
from specctl.common import paths
from specctl.common.codes import Code
from specctl.common.findings import Finding, error
from specctl.common.progress import log
from specctl.engine.launch import Launch
from specctl.engine.server import Server
from specctl.experiment.machine import Gpu
from specctl.experiment.samples import Pass
from specctl.experiment.workload import Workload
from specctl.measure.client import Client
from specctl.measure.scan import StepLog, switch_to
from specctl.planning.boots import Boot
from specctl.planning.scans import PLUGIN
from specctl.record.model import BootRecord, Outcome
from specctl.record.store import new_id
from specctl.runner.boot.carry_out import Attempt, EngineLost
from specctl.runner.boot.curves import Curves
from specctl.runner.boot.kit import Invocation
from specctl.runner.boot.trial import Shared, Trial, Watch


def carry_out_scan(
    invocation: Invocation,
    boot: Boot,
    gpus: Sequence[Gpu],
    while_booting: Callable[[], None] = lambda: None,
) -> int:
    """Returns the number of servers started. A scan ends at its first failure."""
    scan = _Scan(invocation, boot, gpus)
    scan.run(list(boot.workloads), while_booting)
    return scan.has_started


class _Scan(Attempt):
    """Its failures may be the plugin's, so they rule out no ordinary boot."""

    def _launch(self, folder: Path) -> Launch:
        launch = super()._launch(folder)
        plugin = {PLUGIN: paths.bundled("containers") / PLUGIN}
        return replace(launch, inputs=launch.inputs | plugin)

    def _serve(self, server: Server, client: Client, place: Path, left: list[Workload]) -> None:
        try:
            self._wait_until_ready(server, client, left[0])
            server.expect_prompts()
            self._measure(server, client, place, left)
        except EngineLost as lost:
            code: Code = "engine-died" if self.record.boot_seconds else "boot-failed"
            failure = self._explain(code, lost, server)
            self._finish(left, Outcome(workload=left[0], ok=False, findings=[failure]))

    def _measure(self, server: Server, client: Client, place: Path, left: list[Workload]) -> None:
        """Every N at one load before the next load, so that slow drift favours none.

        Those that are then too close to call are timed again, in the opposite order.
        """
        servers = {n: self._at(n) for n in self.boot.scan}
        self._steps = StepLog(place)

        def turn_to(n: int) -> None:
            self.boot, self.record, self.shared = servers[n]
            self.folder = self.run_folder.boot_folder(self.record)
            switch_to(client, n, left[0])

        def has_succeeded(outcome: Outcome) -> bool:
            self._require_alive(server, client)
            self._finish(left.copy(), outcome)
            return outcome.ok

        order, leaders = list(servers), set(servers)
        while left:
            trials = {}
            for n in order:
                turn_to(n)
                trials[n] = self._trial(server, client, place, left[0])
                if not has_succeeded(outcome := trials[n].run()):
                    return
            order.reverse()
            passes = {n: trials[n].passes for n in order}
            close = too_close_to_call(left[0], among_the_fastest(left[0], passes), leaders)
            for n in (n for n in order if n in close):
                log.info(
                    "  N=%d is among the fastest at %s, so it is timed again.",
                    n,
                    left[0].load_label,
                )
                turn_to(n)
                if not has_succeeded(trials[n].time_again()):
                    return
            leaders &= among_the_fastest(left[0], passes)
            left[:] = [one for one in left[1:] if one.key not in outcome.unneeded]

    def _at(self, n: int) -> tuple[Boot, BootRecord, Shared]:
        """The largest N keeps the server's own record, beside its log."""
        setting = self.boot.setting.model_copy(update={"n": n})
        boot, record = self.boot.model_copy(update={"setting": setting}), self.record
        if n != self._n:
            readback = record.readback.model_copy(update={"n": n})
            own = {"id": new_id(), "setting": setting, "readback": readback}
            record = record.model_copy(update=own, deep=True)
        return boot, record, Shared(Curves(boot, self.references))

    @property
    def _n(self) -> int:
        return self.boot.setting.n or 0

    def _trial(self, server: Server, client: Client, place: Path, workload: Workload) -> Trial:
        trial = super()._trial(server, client, place, workload)

        def before_pass(number: int) -> Watch:
            self._steps.skip()
            return trial.before_pass(number)

        return replace(trial, before_pass=before_pass, after_pass=self._after_pass)

    def _after_pass(self, timed: Pass) -> Finding | None:
        timed.steps = self._steps.read(self._n)
        doubt = unlike_a_boot(self.record, timed)
        return error("not-scanned", doubt) if doubt else None
