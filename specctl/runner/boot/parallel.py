"""Several boots at once on disjoint GPUs, each in a process of its own with its own client."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from specctl.common import progress
from specctl.common.errors import ObstacleError
from specctl.common.model import Model
from specctl.experiment.machine import Gpu
from specctl.planning.boots import Boot
from specctl.planning.packing import next_to_start
from specctl.runner.boot.carry_out import carry_out
from specctl.runner.boot.kit import Invocation
from specctl.runner.boot.scan import carry_out_scan
from specctl.runner.boot.siblings import Siblings, family_of


class Assignment(Model):
    invocation: Invocation
    boot: Boot
    gpus: list[Gpu]


@dataclass(frozen=True)
class _Worker:
    process: "subprocess.Popen[bytes]"
    boot: Boot
    slots: list[int]


def run_in_parallel(invocation: Invocation, boots: Sequence[Boot], gpus: Sequence[Gpu]) -> int:
    """Returns the number of servers started. Without GPUs, each core is a slot."""
    by_index = {gpu.index: gpu for gpu in gpus}
    cores = max(invocation.machine.cores, *(boot.setting.gpus for boot in boots))
    free = set(by_index or range(cores))
    waiting, workers, started = list(boots), list[_Worker](), 0
    siblings = Siblings(invocation.scratch)
    try:
        while waiting or workers:
            while choice := next_to_start(ready := _not_held(waiting, workers, siblings), free):
                boot, slots = ready[choice[0]], choice[1]
                waiting.remove(boot)
                free -= set(slots)
                where = f" on GPU {', '.join(map(str, slots))}" if gpus else ""
                number = len(boots) - len(waiting)
                progress.log.info("Boot %d of %d: %s%s", number, len(boots), boot.label, where)
                process = _spawn(invocation, boot, [by_index[slot] for slot in slots if gpus])
                workers.append(_Worker(process, boot, slots))
            time.sleep(0.2)
            for worker in [worker for worker in workers if worker.process.poll() is not None]:
                workers.remove(worker)
                free |= set(worker.slots)
                started += _collect(worker)
    finally:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.communicate()
    return started


def _not_held(waiting: list[Boot], workers: list[_Worker], siblings: Siblings) -> list[Boot]:
    """A boot waits while its baseline, or its candidate's first N, has yet to show that it starts.

    So a fault that they share costs one boot, and the others find the compile cache filled.
    """
    starting = [worker.boot.setting for worker in workers]
    unproven = {family_of(setting) for setting in starting if not siblings.any_was_ready(setting)}
    return [
        boot
        for boot in waiting
        if unproven.isdisjoint(map(family_of, (boot.setting, boot.setting.without_speculation())))
    ]


def work() -> int:
    """A worker's whole life. It stops when its standard input closes: its parent is gone."""
    assignment = Assignment.model_validate_json(sys.stdin.buffer.readline())

    def stop_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_parent, daemon=True).start()
    start = carry_out_scan if assignment.boot.scan else carry_out
    return start(assignment.invocation, assignment.boot, assignment.gpus)


def _spawn(invocation: Invocation, boot: Boot, gpus: list[Gpu]) -> "subprocess.Popen[bytes]":
    assignment = Assignment(invocation=invocation, boot=boot, gpus=gpus)
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "specctl", "internal", "boot"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **invocation.kit.secrets},
        start_new_session=True,
    )
    assert process.stdin
    process.stdin.write(assignment.model_dump_json().encode() + b"\n")
    process.stdin.flush()
    return process


def _collect(worker: _Worker) -> int:
    output, _ = worker.process.communicate()
    if worker.process.returncode:
        message = f"The process that measures {worker.boot.setting.label} ended early."
        raise ObstacleError(message, "Fix the error above, and run the same command to continue.")
    return int(output)
