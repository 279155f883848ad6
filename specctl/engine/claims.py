"""Claims on GPUs, so that two specctl processes never use the same one."""

import fcntl
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from specctl.common.limits import GIB
from specctl.common.progress import count, log
from specctl.engine.gpus import Gpu, Use, use_of

# Not TMPDIR, which differs between the users and jobs that share a GPU.
CLAIMS = Path("/tmp")

_IDLE_MEMORY = 2 * GIB
_IDLE_PERCENT = 10


def is_busy(use: Use) -> bool:
    return (use.memory or 0) > _IDLE_MEMORY or (use.percent or 0) > _IDLE_PERCENT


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
            log.info("Waiting for %s that another specctl is using", count(least, "GPU"))
            announced = True
        time.sleep(0.5 + os.getpid() % 10 / 10)  # out of step with another waiter


def _try_lock(gpu: Gpu, held: ExitStack) -> bool:
    path = CLAIMS / f"specctl-gpu-{Path(gpu.render_node or str(gpu.uuid)).name}.lock"
    # Opened for reading, so that one user can lock the file that another made.
    flags = os.O_RDONLY | os.O_NOFOLLOW
    try:
        descriptor = os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT)
        os.fchmod(descriptor, 0o444)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
