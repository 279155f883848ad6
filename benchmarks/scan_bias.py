"""A scan's speed against an ordinary boot's, on a host whose own speed changes.

    python -m benchmarks.scan_bias SERVERS RECIPE N SECONDS...

SERVERS is a folder of `benchmarks.warm_servers`, with the recipe's scan and an ordinary boot at N.
SECONDS gives the time for each concurrency. The two servers take short turns at the same greedy
requests and on the same cores, so the host's changes average out. A speed-up's baseline would
cancel, and is not needed.
"""

import asyncio
import os
import sys
import time
import uuid
from itertools import cycle
from math import log
from statistics import geometric_mean, variance

import psutil

from benchmarks import plain_client
from benchmarks.warm_servers import home_of
from specctl.experiment.estimate import Estimate
from specctl.lock.build import Purpose
from specctl.planning.command import SOCKET, serve_command
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import as_started, scan_boots, scannable
from specctl.registry.sources import open_source
from specctl.runner.preflight import ready_to_run

REQUESTS_PER_SLOT = 2  # so that prefills join a running batch


def pin(home):
    """Gives the main thread of each of its processes a core, since cores can differ in speed."""
    supervisor = psutil.Process(int((home / "pid").read_text()))
    cores = cycle(sorted(os.sched_getaffinity(0))[1::2])
    for process in supervisor.children(recursive=True):
        os.sched_setaffinity(process.pid, [next(cores)])


async def tokens_per_s(socket, bodies, users):
    waiting, salt = iter(bodies), {"cache_salt": uuid.uuid4().hex}

    async def user(session):
        return sum([(await plain_client.ask(session, body | salt)).tokens for body in waiting])

    async with plain_client.connect(socket) as session:
        began = time.monotonic()
        tokens = await asyncio.gather(*(user(session) for _ in range(users)))
        return sum(tokens) / (time.monotonic() - began)


def ratios(scan, boot, bodies, users, seconds):
    """Scan over boot. The first pair of turns warms both up, and the order then alternates."""
    found, ends = [], time.monotonic() + seconds
    while time.monotonic() < ends or len(found) < 3:
        order = (scan, boot) if len(found) % 2 else (boot, scan)
        speeds = {one: asyncio.run(tokens_per_s(one, bodies, users)) for one in order}
        found.append(speeds[scan] / speeds[boot])
    return found[1:]


def main(servers, recipe, n, *seconds):
    resolved = ready_to_run(open_source(recipe, []), Purpose(False), False, False).resolved
    matrix = TrialMatrix.of(resolved.lock)
    *_, scanning = scan_boots(scannable(matrix.lock, matrix.settings), matrix.settings, [])
    (ordinary,) = (setting for setting in matrix.settings if setting.n == int(n))
    scan, boot = (
        home_of(servers, serve_command(one)) / SOCKET for one in (as_started(scanning), ordinary)
    )
    for socket in scan, boot:
        pin(socket.parent)
    for workload, limit in zip(matrix.workloads, map(float, seconds), strict=True):
        shared = {"model": "model", "temperature": 0, "max_tokens": workload.max_tokens}
        shared["vllm_xargs"] = {"specctl_n": int(n)}  # An ordinary boot ignores it.
        prompts = resolved.prompts[workload.dataset][: REQUESTS_PER_SLOT * workload.at_once]
        bodies = [shared | {"messages": prompt.messages} for prompt in prompts]
        pairs = ratios(scan, boot, bodies, workload.at_once, limit)
        mean = Estimate(
            geometric_mean(pairs), variance(map(log, pairs)) / len(pairs), len(pairs) - 1
        )
        print(
            f"N={n}, {workload.load_label}: the scan is {mean.value - 1:+.1%}, give or take "
            f"{mean.half_width():.1%}, over {len(pairs)} pairs of turns",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
