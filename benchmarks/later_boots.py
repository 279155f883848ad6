"""Each later boot of a sweep, against the same boot with empty caches.

    python -m benchmarks.later_boots RECIPE FOLDER

A quicker boot must give the same tokens, speed and KV cache. The recipe has one dataset and one
concurrency. One server runs at a time.
"""

import os
import sys
import time
from typing import NamedTuple

from benchmarks.long_run import Servers
from specctl.engine.logs import read_back
from specctl.measure.client import Client
from specctl.measure.passes import timed_pass

CACHES = ("VLLM_CACHE_ROOT", "CUDA_CACHE_PATH", "SPECCTL_CACHE")
ALONE, REQUESTS_PER_SLOT = 6, 12


class Booted(NamedTuple):
    seconds: float
    kv_cache_tokens: int
    answers: list  # to requests sent alone, since a batch changes the rounding
    tokens_per_s: float


def boot(servers, setting, caches):
    folder = servers.folder / caches
    os.environ |= {name: str(folder / name) for name in CACHES}
    workload, prompts, began = servers.workload, servers.prompts, time.monotonic()
    with servers.side_by_side(setting) as up, Client(servers.sockets[setting.key]) as client:
        alone = workload.model_copy(update={"concurrency": 1, "max_tokens": 128, "drain": True})
        timed_pass(client, alone.model_copy(update={"max_tokens": 8}), prompts[:1], 1)
        seconds = time.monotonic() - began
        _, answers = timed_pass(client, alone, prompts[:ALONE], 1)
        count = workload.concurrency * (REQUESTS_PER_SLOT if setting.n else 1)
        timed, _ = timed_pass(client, workload, prompts[:count], 1)
        log = up[setting.key].log()
    (servers.folder / f"{caches}-{setting.n or 0}.log").write_text(log)
    kv_cache_tokens = read_back(log, None, []).kv_cache_tokens
    print(f"{setting.label}, {caches} caches: {seconds:.0f} s", flush=True)
    return Booted(seconds, kv_cache_tokens, [a.token_ids for a in answers], timed.tokens_per_s)


def sweep(servers):
    return [boot(servers, setting, "shared") for setting in servers.settings]


def compare(servers, swept):
    for setting, later in list(zip(servers.settings, swept, strict=True))[1:]:
        cold = boot(servers, setting, f"empty{setting.n}")
        same = sum(a == b for a, b in zip(later.answers, cold.answers, strict=True))
        print(f"  later against cold: time {later.seconds / cold.seconds:.2f}; {same} answers same")
        print(f"  tokens/s {later.tokens_per_s:.0f}, {cold.tokens_per_s:.0f}")
        print(f"  KV cache {later.kv_cache_tokens}, {cold.kv_cache_tokens}", flush=True)


if __name__ == "__main__":
    servers = Servers(*sys.argv[1:])
    compare(servers, sweep(servers))
