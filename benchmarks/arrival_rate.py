"""One arrival rate by specctl and by `vllm bench serve --request-rate`, on the same servers.

First `apply` runs the recipe's own load on them. The recipe is as for `long_run`, with one
rate or `max`.

    python -m benchmarks.arrival_rate RECIPE FOLDER_FOR_SAMPLES RATE [REQUESTS]
"""

import sys

from benchmarks.long_run import Servers
from specctl.experiment.figures import FIGURES
from specctl.experiment.samples import Samples

NAMES = {"ttft_ms": "ttft", "tpot_ms": "tpot", "latency_ms": "e2el"}


def compare(servers, setting, rate, requests):
    timed = servers.at_rate(setting, rate, requests, 600)
    ours = Samples([timed], bool(setting.n), None)
    theirs = servers.bench(setting, requests, requests, "--request-rate", str(rate))
    print(f"{setting.label} at {rate} requests/s, specctl against vLLM")
    print(f"  requests/s {ours.requests_per_s:.2f}, {theirs['request_throughput']:.2f}")
    for name, their_name in NAMES.items():
        mine = FIGURES[name].derive(ours)
        medians = f"{mine.p50:.1f}, {theirs[f'median_{their_name}_ms']:.1f}"
        print(f"  {name} p50 {medians}; p99 {mine.p99:.1f}, {theirs[f'p99_{their_name}_ms']:.1f}")


def main(recipe, folder, rate, requests=1000):
    servers = Servers(recipe, folder)
    with servers.side_by_side():
        servers.by_apply()
        for setting in servers.settings:
            compare(servers, setting, float(rate), int(requests))


if __name__ == "__main__":
    main(*sys.argv[1:])
