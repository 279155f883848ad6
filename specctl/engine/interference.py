"""What disturbs a timed pass: other work, a CPU that slows down, and kernels being built."""

import os
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean, geometric_mean
from typing import NamedTuple

import psutil

from specctl.engine.claims import IDLE_PERCENT
from specctl.engine.gpus import use_of
from specctl.engine.logs import compiled_kernels
from specctl.engine.power import watts_of
from specctl.engine.server import Server
from specctl.experiment.machine import Gpu
from specctl.experiment.samples import Pass

# In cores. Other work does harm only once it leaves ours none to run on.
_OTHERS_USE, _LEFT_IDLE, _LEFT_IDLE_PER_CORE = 0.4, 0.2, 0.03
_SHORTEST_LOOK = 0.8  # seconds; the kernel counts CPU time in hundredths
_GPU_RESTS_WITHIN = 3  # seconds; its load is reported as a mean over up to one
# RDNA cards can report 100% while a model is merely loaded (ROCm issues 2625 and 5706).
_BUSY_WHEN_IDLE = ("gfx10", "gfx11", "gfx120")
_FEWEST_PROBES = 5


def probe_seconds() -> float:
    """The time of a fixed piece of Python, about 0.2 ms, on a core chosen at random.

    It shows what CPU accounting does not: a lower clock, or other machines on the same cores. On a
    shared host, one core can stay 1.8 times slower than the rest, so it does not speak for them.
    """

    def once() -> float:
        began = time.perf_counter()
        sum(number * number for number in range(4000))
        return time.perf_counter() - began

    cores = os.sched_getaffinity(0)
    try:
        with suppress(OSError):  # A sandbox may forbid it.
            os.sched_setaffinity(0, [random.choice([*cores])])
        return min(once(), once())
    finally:
        with suppress(OSError):
            os.sched_setaffinity(0, cores)


class _CpuSeconds(NamedTuple):
    clock: float
    idle: float
    others: float


class Interference:
    """For one pass. Call `look` about once a second."""

    def __init__(self, server: Server, gpus: Sequence[Gpu]) -> None:
        self._server, self._gpus = server, gpus
        self._serving, self._cores = server.processes(), os.sched_getaffinity(0)
        self._first = self._last = self._cpu_seconds()
        self._starved_seconds = 0.0
        self.compiled: list[str] = []
        self.watts: list[float] = []
        self._probes: list[float] = []
        server.new_log()

    @property
    def starved_share(self) -> float:
        return self._starved_seconds / (self._last.clock - self._first.clock or 1)

    def look(self) -> None:
        self._probes.append(probe_seconds())
        if watts := watts_of(self._gpus):
            self.watts.append(watts)
        self.compiled = [*dict.fromkeys(self.compiled + compiled_kernels(self._server.new_log()))]
        now, last = self._cpu_seconds(), self._last
        if (seconds := now.clock - last.clock) < _SHORTEST_LOOK or not self._serving:
            return
        idle, others = (now.idle - last.idle) / seconds, (now.others - last.others) / seconds
        if others > _OTHERS_USE and idle < _LEFT_IDLE + _LEFT_IDLE_PER_CORE * len(self._cores):
            self._starved_seconds += seconds
        self._last = now

    def annotate(self, timed: Pass) -> None:
        timed.compiled, timed.starved_share = self.compiled, self.starved_share
        timed.watts = fmean(self.watts) if self.watts else None
        if len(self._probes) >= _FEWEST_PROBES:
            timed.cpu_probe = geometric_mean(self._probes)
        timed.other_gpu_percent = self.other_gpu_percent()

    def other_gpu_percent(self) -> int:
        """The load that stays on the GPUs while our server is idle, if it is more than a trace.

        Process ids would not tell whose it is: the driver's are not those of a container.
        """
        gpus = [gpu for gpu in self._gpus if not (gpu.gfx or "").startswith(_BUSY_WHEN_IDLE)]
        deadline = time.monotonic() + _GPU_RESTS_WITHIN
        while (load := max((use_of(gpu).percent or 0 for gpu in gpus), default=0)) > IDLE_PERCENT:
            if time.monotonic() > deadline:
                return load
            time.sleep(0.1)
        return 0

    def _cpu_seconds(self) -> _CpuSeconds:
        cores = [t for core, t in enumerate(psutil.cpu_times(percpu=True)) if core in self._cores]
        others = sum(t.user + t.nice + t.system + t.steal for t in cores) - time.process_time()
        for process in self._serving:
            with suppress(psutil.Error):
                others -= sum(process.cpu_times()[:4])  # its own, and its ended children's
        return _CpuSeconds(time.monotonic(), sum(t.idle + t.iowait for t in cores), others)
