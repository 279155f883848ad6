"""A scan's speed against an ordinary boot's, on a host whose own speed changes.

    python -m benchmarks.scan_bias SERVERS RECIPE N SECONDS...

SERVERS is a folder of `benchmarks.warm_servers`, with the recipe's scan and an ordinary boot at N.
SECONDS gives the time for each concurrency. Both servers get the same greedy requests, in a closed
loop and on the same cores. They take turns of a tenth of a second, and the one that waits is
suspended, with its clock stopped. So both meet the same host, whose speed lasts for seconds.
A speed-up's baseline would cancel, and is not needed. On a GPU, the step or two that a server has
queued still run in the other's turn, which may hide up to a fifth of a difference.
"""

import asyncio
import os
import sys
import time
import uuid
from itertools import count, cycle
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

TURN_SECONDS = 0.1
REQUESTS_PER_SLOT = 2  # in a block
FEWEST_BLOCKS = 4


class Server:
    """One that can be suspended, with a clock that counts only the time for which it ran."""

    def __init__(self, home):
        self.socket = home / SOCKET
        self.processes = psutil.Process(int((home / "pid").read_text())).children(recursive=True)
        self.answers = {}  # by request: its tokens, and its seconds on that clock
        self._ran, self._since = 0, None
        # Cores can differ in speed, so both servers' main threads get the same ones.
        cores = cycle(sorted(os.sched_getaffinity(0))[1::2])
        for process in self.processes:
            os.sched_setaffinity(process.pid, [next(cores)])

    def clock(self):
        return self._ran + (time.monotonic() - self._since if self._since else 0)

    def suspend(self):
        for process in self.processes:
            process.suspend()
        self._ran, self._since = self.clock(), None

    def resume(self):
        self._since = self._since or time.monotonic()
        for process in self.processes:
            process.resume()

    async def load(self, bodies, users):
        """It has no end. Each lap through the bodies has its own prefix cache."""
        numbers, salt = count(), uuid.uuid4().hex

        async def user(session):
            for number in numbers:
                lap, place = divmod(number, len(bodies))
                body, sent = bodies[place] | {"cache_salt": f"{salt}-{lap}"}, self.clock()
                answer = await plain_client.ask(session, body)
                self.answers[number] = answer.tokens, self.clock() - sent

        async with plain_client.connect(self.socket) as session:
            await asyncio.gather(*(user(session) for _ in range(users)))

    def speeds(self, block):
        """Tokens/s per user in each whole block of requests but the first, which warms it up."""
        for start in count(block, block):
            answers = [self.answers.get(number) for number in range(start, start + block)]
            if not all(answers):
                return
            tokens, seconds = map(sum, zip(*answers, strict=True))
            yield tokens / seconds


async def ratios(homes, bodies, users, seconds):
    """The first server's speed over the second's, in each block."""
    servers, ends, found = list(map(Server, homes)), time.monotonic() + seconds, []
    async with asyncio.TaskGroup() as group:
        loads = [group.create_task(server.load(bodies, users)) for server in servers]
        try:
            while time.monotonic() < ends or len(found) < FEWEST_BLOCKS:
                for running, waiting in servers, servers[::-1]:
                    waiting.suspend()
                    running.resume()
                    await asyncio.sleep(TURN_SECONDS)
                speeds = (server.speeds(REQUESTS_PER_SLOT * users) for server in servers)
                found = [first / second for first, second in zip(*speeds, strict=False)]
        finally:
            for server, load in zip(servers, loads, strict=True):
                server.resume()
                load.cancel()
    return found


def main(servers, recipe, n, *seconds):
    resolved = ready_to_run(open_source(recipe, []), Purpose(False), False, False).resolved
    matrix = TrialMatrix.of(resolved.lock)
    *_, scanning = scan_boots(scannable(matrix.lock, matrix.settings), matrix.settings, [])
    (ordinary,) = (setting for setting in matrix.settings if setting.n == int(n))
    homes = [home_of(servers, serve_command(one)) for one in (as_started(scanning), ordinary)]
    for workload, limit in zip(matrix.workloads, map(float, seconds), strict=True):
        shared = {"model": "model", "temperature": 0, "max_tokens": workload.max_tokens}
        shared["vllm_xargs"] = {"specctl_n": int(n)}  # An ordinary boot ignores it.
        bodies = [shared | {"messages": one.messages} for one in resolved.prompts[workload.dataset]]
        blocks = asyncio.run(ratios(homes, bodies, workload.at_once, limit))
        error = variance(map(log, blocks)) / len(blocks)
        mean = Estimate(geometric_mean(blocks), error, len(blocks) - 1)
        print(
            f"N={n}, {workload.load_label}: the scan is {mean.value - 1:+.1%}, give or take "
            f"{mean.half_width():.1%}, over {len(blocks)} blocks of requests",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
