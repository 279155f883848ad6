"""One invocation on this machine: its GPUs, its boots, and the time left."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from specctl.common.errors import InputError, ObstacleError
from specctl.common.progress import count, duration, log
from specctl.engine import gpus as gpu_probe
from specctl.engine.claims import claim
from specctl.engine.gpus import Gpu
from specctl.engine.leftovers import leftovers
from specctl.engine.machine import Machine
from specctl.engine.workspace import Workspace
from specctl.methods.hardware import Platform
from specctl.plan.boots import Boot
from specctl.record.store import new_id
from specctl.runner.boot import Stage, carry_out
from specctl.runner.job import Job
from specctl.runner.parallel import run_in_parallel
from specctl.runner.references import References


@dataclass(frozen=True)
class Placing:
    gpus: tuple[int, ...] | None = None  # by index; None for any that are granted
    parallel: bool = False


def usable_gpus(
    machine: Machine,
    platform: Platform | None,
    placing: Placing,
    needed: int,
    env: Mapping[str, str],
) -> list[Gpu]:
    """Empty where there is nothing to assign: on a CPU, or on GPUs that cannot be listed."""
    gpus = [gpu for gpu in machine.gpus if platform in (None, gpu.platform)]
    if own := {name: env[name] for name in gpu_probe.VISIBILITY_VARIABLES if name in env}:
        chosen = {gpu.index for gpu in gpu_probe.granted(gpu_probe.all_gpus(), own)}
        gpus = [gpu for gpu in gpus if gpu.index in chosen]
    if placing.gpus is not None:
        if outside := sorted(set(placing.gpus) - {gpu.index for gpu in gpus}):
            there = ", ".join(str(gpu.index) for gpu in gpus) or "none"
            message = (
                f"--gpus names GPU {outside[0]}, and those granted to this engine are: {there}"
            )
            raise InputError(message, "`specctl doctor` lists them.")
        gpus = [gpu for gpu in gpus if gpu.index in placing.gpus]
    unlisted = platform == "rocm" and gpu_probe.KFD.exists() and not gpu_probe.all_gpus()
    if len(gpus) < needed and (gpus or platform in ("rocm", "cuda")) and not unlisted:
        kind = {"rocm": "AMD GPU", "cuda": "NVIDIA GPU"}.get(str(platform), "GPU")
        message = f"the recipe needs {count(needed, kind)}, and {len(gpus)} can be used here"
        fix = "See `specctl doctor`. `validate` and `plan` need no GPU; nor does `engine: cpu`."
        raise ObstacleError(message, fix)
    return gpus


class Session:
    def __init__(self, stage: Stage, gpus: list[Gpu], parallel: bool) -> None:
        self._stage, self._gpus, self._parallel = stage, gpus, parallel
        self.started = 0
        self.boot_seconds: list[float] = []

    def run(self, boots: Sequence[Boot], numbered: bool = True) -> None:
        if self._parallel:
            self.started += run_in_parallel(self._stage, boots, self._gpus)
            return
        for place, boot in enumerate(boots):
            self._announce(boot, place, len(boots) if numbered else None)
            began = time.monotonic()
            self.started += carry_out(self._stage, boot, self._gpus[: boot.setting.gpus])
            self.boot_seconds.append(time.monotonic() - began)

    def _announce(self, boot: Boot, place: int, total: int | None) -> None:
        number = f"{place + 1} of {total}" if total else str(len(self.boot_seconds) + 1)
        round_ = f", round {boot.round}" if boot.round > 1 else ""
        left = ""
        if total and self.boot_seconds:
            mean = sum(self.boot_seconds) / len(self.boot_seconds)
            left = f" (about {duration(mean * (total - place))} left)"
        log.info("Boot %s: %s%s%s", number, boot.setting.label, round_, left)


@contextmanager
def session(
    job: Job,
    machine: Machine,
    gpus: Sequence[Gpu],
    needed: int,
    parallel: bool = False,
    while_booting: Callable[[], None] = lambda: None,
) -> Iterator[Session]:
    """Holds its GPUs throughout, so that a baseline and its candidates get the same ones."""
    for leftover in leftovers(containers=job.engine.kind == "docker"):
        with suppress(OSError):
            leftover.remove()
    with ExitStack() as stack:
        most = len(gpus) if parallel else needed
        ours = stack.enter_context(claim(gpus, needed, most)) if gpus else []
        references = References(stack.enter_context(Workspace("session")).folder)
        stage = Stage(job, new_id(), machine, references, while_booting)
        yield Session(stage, ours, parallel)
