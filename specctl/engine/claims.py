"""Claims on GPUs, so that two specctl processes never use the same one."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import lock_descriptor

from specctl.common.errors import InputError, ObstacleError
from specctl.common.limits import GIB
from specctl.common.progress import count, log
from specctl.engine import gpus as gpu_probe
from specctl.engine.gpus import Use, use_of
from specctl.engine.started import still_running
from specctl.experiment.machine import Gpu, Machine
from specctl.methods.hardware import Platform

# Not TMPDIR, which differs between the users and jobs that share a GPU.
CLAIMS = Path("/tmp")

_IDLE_MEMORY = 2 * GIB
IDLE_PERCENT = 10


def is_busy(use: Use) -> bool:
    return (use.memory or 0) > _IDLE_MEMORY or (use.percent or 0) > IDLE_PERCENT


@contextmanager
def claim(gpus: Sequence[Gpu], least: int, most: int) -> Iterator[list[Gpu]]:
    """Idle GPUs first. Waits, holding none, until `least` of them are unclaimed."""
    announced = False
    while True:
        with ExitStack() as held:
            ours: list[Gpu] = []
            for gpu in sorted(gpus, key=lambda gpu: is_busy(use_of(gpu))):
                if len(ours) < most and _try_lock(gpu, held):
                    ours.append(gpu)
            if len(ours) >= least:
                yield sorted(ours, key=lambda gpu: gpu.index)
                return
        if not announced:
            log.info("Waiting for %s that another specctl is using.", count(least, "GPU"))
            log.info("If that process was killed, run `specctl clean` to stop its servers.")
            announced = True
        time.sleep(0.5 + os.getpid() % 10 / 10)  # out of step with another waiter


def ledger_on(gpu: Gpu, workspace: Path) -> Path:
    """Lists a server's processes, which keep the GPU for longer than a killed specctl's lock."""
    return CLAIMS / f"{_name_of(gpu)}.{workspace.parent.name}"


def _name_of(gpu: Gpu) -> str:
    return f"specctl-gpu-{Path(gpu.render_node or str(gpu.uuid)).name}"


def _has_a_server(gpu: Gpu) -> bool:
    for ledger in CLAIMS.glob(f"{_name_of(gpu)}.specctl-*"):
        if still_running(ledger):
            return True
        with suppress(OSError):  # It may be another user's.
            ledger.unlink()
    return False


def _try_lock(gpu: Gpu, held: ExitStack) -> bool:
    path = CLAIMS / f"{_name_of(gpu)}.lock"
    # Opened for reading, so that one user can lock the file that another made.
    flags = os.O_RDONLY | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT)
        os.fchmod(descriptor, 0o444)
    is_ours = lock_descriptor(descriptor, blocking=False) and not _has_a_server(gpu)
    if is_ours:
        held.callback(os.close, descriptor)
    else:
        os.close(descriptor)
    return is_ours


def usable_gpus(
    machine: Machine,
    platform: Platform | None,
    asked: Sequence[int] | None,
    needed: int,
    env: Mapping[str, str],
) -> list[Gpu]:
    """The GPUs that a run may claim. Empty on a CPU, and for GPUs that cannot be listed."""
    gpus = [gpu for gpu in machine.gpus if platform in (None, gpu.platform)]
    if own := {name: env[name] for name in gpu_probe.CHOOSING_VARIABLES if name in env}:
        chosen = {gpu.index for gpu in gpu_probe.granted(gpu_probe.all_gpus(), own)}
        gpus = [gpu for gpu in gpus if gpu.index in chosen]
    if asked is not None:
        if outside := sorted(set(asked) - {gpu.index for gpu in gpus}):
            there = ", ".join(str(gpu.index) for gpu in gpus) or "none"
            message = (
                f"--gpus names GPU {outside[0]}, which this engine cannot use. It can use {there}."
            )
            raise InputError(message, "Run `specctl doctor` to list the GPUs.")
        gpus = [gpu for gpu in gpus if gpu.index in asked]
    unlisted = platform == "rocm" and gpu_probe.KFD.exists() and not gpu_probe.all_gpus()
    if len(gpus) < needed and (gpus or platform in ("rocm", "cuda")) and not unlisted:
        kind = {"rocm": "AMD GPU", "cuda": "NVIDIA GPU"}.get(str(platform), "GPU")
        message = f"The recipe needs {count(needed, kind)}, but {len(gpus)} can be used here."
        fix = "Run `specctl doctor` to see why. `validate`, `plan` and `engine: cpu` need no GPU."
        if own:
            fix = f"Change {' and '.join(own)} under `env`. `specctl doctor` shows the GPU numbers."
        raise ObstacleError(message, fix)
    return gpus
