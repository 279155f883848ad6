"""The probe of the host's speed, on made-up hosts of 16 cores."""

import os
import random
from types import SimpleNamespace

import pytest

from specctl.engine import interference

pytestmark = pytest.mark.usefixtures("bothered")

CORES = set(range(16))


def probed(monkeypatch, slow, looks):
    """A pass's probe where the `slow` cores take twice as long. Unless moved, we run on core 0."""
    allowed, clock = set(CORES), SimpleNamespace(now=0.0)

    def perf_counter():
        clock.now += 2 if min(allowed) in slow else 1
        return clock.now

    def move(pid, cores):
        allowed.clear()
        allowed.update(cores)

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(allowed))
    monkeypatch.setattr(os, "sched_setaffinity", move)
    monkeypatch.setattr(interference, "random", random.Random(1))
    monkeypatch.setattr(interference.time, "perf_counter", perf_counter)
    watch = interference.Interference(SimpleNamespace(processes=list, new_log=str), [])
    for _ in range(looks):
        watch.look()
        assert allowed == CORES  # The next server inherits them.
    watch.annotate(timed := SimpleNamespace(cpu_probe=None))
    return timed.cpu_probe


@pytest.mark.parametrize(
    ("slow", "slowdown"), [({0}, 1.04), (set(range(8)), 1.41), (set(range(9)), 1.48), (CORES, 2)]
)
def test_it_gives_the_mean_speed_of_all_cores(monkeypatch, slow, slowdown):
    assert probed(monkeypatch, slow, looks=100) == pytest.approx(slowdown, rel=0.1)


def test_a_short_pass_says_nothing_of_the_host(monkeypatch):
    assert probed(monkeypatch, CORES, looks=3) is None
