"""A scan against ordinary boots of the same N, on the same machine.

    python -m benchmarks.scan_accuracy RUN...

The runs have one draft and the same prompts. Between them they hold a scan, and ordinary boots of
the N that matter, as from `--set load.scan=false`.
"""

import sys
from collections import defaultdict

from specctl.loads import load_of
from specctl.runner.runs.lookup import find_run


def main(*runs):
    loads = defaultdict(lambda: ({}, {}))
    for run in runs:
        for one in find_run(run).measurements(with_scans=True):
            if one.outcome.ok and one.boot.setting.n:
                loads[one.outcome.workload.at_once][not one.boot.scan][one.boot.setting.n] = one
    for concurrency, (scanned, booted) in sorted(loads.items()):
        if not (scanned and booted):
            continue
        load = load_of(next(iter(scanned.values())).outcome.workload)
        scan, boot = (
            {n: load.speed([one.samples]).value for n, one in own.items()}
            for own in (scanned, booted)
        )
        best = max(scan, key=scan.get)
        loss = f"{1 - boot[best] / max(boot.values()):.1%}" if best in boot else "an unknown share"
        print(f"Concurrency {concurrency}: the scan's best is N={best}, which gives up {loss}")
        for n, speed in sorted(scan.items()):
            line = f"  N={n}: {speed:.0f} tokens/s"
            if n in boot:
                paired = load.speed_ratio([scanned[n].samples], [booted[n].samples]).value
                line += f" against {boot[n]:.0f}: {speed / boot[n] - 1:+.1%}"
                line += f", or {paired - 1:+.1%} on the same prompts"
            print(line)


if __name__ == "__main__":
    main(*sys.argv[1:])
