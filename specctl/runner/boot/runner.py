"""Carrying out boots on claimed GPUs, one after another or side by side."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from specctl.common.progress import log
from specctl.engine.claims import claim
from specctl.engine.leftovers import leftovers
from specctl.experiment.machine import Gpu
from specctl.planning.boots import Boot
from specctl.runner.boot.carry_out import carry_out
from specctl.runner.boot.estimate import time_left
from specctl.runner.boot.kit import Invocation
from specctl.runner.boot.parallel import run_in_parallel
from specctl.runner.boot.scan import carry_out_scan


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
                log.info(
                    "Up to %d servers run at once (%s)", at_once, self._time_left(boots, slots)
                )
            self.started += run_in_parallel(self.invocation, boots, self.gpus)
            return
        for place, boot in enumerate(boots):
            left = self._time_left([*boots[place:], *then])
            self._announce(boot, place, len(boots) if numbered else None, left)
            began, gpus = time.monotonic(), self.gpus[: boot.setting.gpus]
            start = carry_out_scan if boot.scan else carry_out
            self.started += start(self.invocation, boot, gpus, self.while_booting)
            self.boot_seconds.append(time.monotonic() - began)

    def _announce(self, boot: Boot, place: int, total: int | None, left: str) -> None:
        number = f"{place + 1} of {total}" if total else str(len(self.boot_seconds) + 1)
        round_ = f", round {boot.round}" if boot.round > 1 else ""
        log.info("Boot %s: %s%s (%s)", number, boot.label, round_, left)

    def _time_left(self, boots: Sequence[Boot], slots: int | None = None) -> str:
        return time_left(boots, self.invocation.run, self.invocation.machine, slots)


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
