"""Measuring on this machine: holding its GPUs, and booting one server after another."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from specctl.common.findings import Finding
from specctl.common.progress import log
from specctl.engine.claims import claim, usable_gpus
from specctl.engine.leftovers import leftovers
from specctl.engine.workspace import Workspace
from specctl.experiment.machine import Gpu
from specctl.lock.resolved import Resolved
from specctl.plan.boots import Boot
from specctl.plan.matrix import TrialMatrix
from specctl.record.inputs import prompts_folder
from specctl.record.model import RunInfo
from specctl.record.results import Run
from specctl.runner import reuse
from specctl.runner.asking import require_accepted
from specctl.runner.boot import carry_out
from specctl.runner.estimate import time_left
from specctl.runner.identity import machine_for
from specctl.runner.kit import Invocation, fetch_kit
from specctl.runner.lifecycle import end_run, open_run
from specctl.runner.options import RunOptions
from specctl.runner.parallel import run_in_parallel
from specctl.runner.results import upload_and_read
from specctl.tracking.connection import preload


@dataclass
class BootRunner:
    """Carries out boots on claimed GPUs, and keeps count of them and their time."""

    invocation: Invocation
    gpus: list[Gpu]
    parallel: bool
    while_booting: Callable[[], None] = lambda: None
    started: int = 0
    boot_seconds: list[float] = field(default_factory=list)

    def run(self, boots: Sequence[Boot], numbered: bool = True, then: Sequence[Boot] = ()) -> None:
        """`then` are the boots that a search expects to follow, which count in the time left."""
        if self.parallel:
            if boots and numbered:
                slots = len(self.gpus) or self.invocation.machine.cores
                at_once = min(len(boots), max(1, slots // max(b.setting.gpus for b in boots)))
                log.info("Up to %d at once (%s)", at_once, self._time_left(boots, at_once))
            self.started += run_in_parallel(self.invocation, boots, self.gpus)
            return
        for place, boot in enumerate(boots):
            left = self._time_left([*boots[place:], *then])
            self._announce(boot, place, len(boots) if numbered else None, left)
            began, gpus = time.monotonic(), self.gpus[: boot.setting.gpus]
            self.started += carry_out(self.invocation, boot, gpus, self.while_booting)
            self.boot_seconds.append(time.monotonic() - began)

    def _announce(self, boot: Boot, place: int, total: int | None, left: str) -> None:
        number = f"{place + 1} of {total}" if total else str(len(self.boot_seconds) + 1)
        round_ = f", round {boot.round}" if boot.round > 1 else ""
        log.info("Boot %s: %s%s (%s)", number, boot.setting.label, round_, left)

    def _time_left(self, boots: Sequence[Boot], at_once: int = 1) -> str:
        return time_left(boots, self.invocation.run, self.invocation.machine, at_once)


@contextmanager
def boot_runner(
    invocation: Invocation, gpus: Sequence[Gpu], needed: int, parallel: bool
) -> Iterator[BootRunner]:
    """Holds its GPUs throughout, so that a baseline and its candidates get the same ones."""
    uses_docker = any(engine.kind == "docker" for engine in invocation.kit.engines)
    for leftover in leftovers(containers=uses_docker):
        with suppress(OSError):
            leftover.remove()
    with claim(gpus, needed if gpus else 0, len(gpus) if parallel else needed) as ours:
        yield BootRunner(invocation, ours, parallel)


def measure_here(
    info: RunInfo,
    resolved: Resolved,
    matrix: TrialMatrix,
    options: RunOptions,
    search: Callable[[BootRunner], list[Finding]] | None = None,
    original: Path | None = None,
) -> Run:
    """Measure what is left of the matrix, or the part of it that `search` chooses."""
    if earlier := reuse.unchanged(info, options.fresh):
        return earlier
    machine, needed = machine_for(resolved, options.runtime), matrix.gpus
    gpus = usable_gpus(machine, resolved.pins.platform, options.gpus, needed, resolved.lock.env)
    require_accepted(resolved, matrix.settings, options)
    kit = fetch_kit(resolved, options)  # before there is a run that a failure would leave empty
    with Workspace("session") as scratch, open_run(info, resolved, matrix, options.fresh) as opened:
        run, info = opened
        invocation = Invocation(
            kit=kit,
            machine=machine,
            run=run.path,
            prompts=prompts_folder(resolved, run.path, scratch.folder),
            scratch=scratch.folder,
            original=original,
        )
        with boot_runner(invocation, gpus, needed, options.parallel) as runner:
            runner.while_booting = preload
            if search:
                info.findings += search(runner)
            else:
                runner.run(reuse.boots_left(matrix, run))
        end_run(run, info)
    return upload_and_read(run, runner.started)
