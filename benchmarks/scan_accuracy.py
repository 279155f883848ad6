"""A scan against ordinary boots of the same N, on the same machine.

    python -m benchmarks.scan_accuracy SCAN_RUN BOOTS_RUN

The runs have one draft and the same prompts, and may be one run. The second has ordinary boots of
the N that matter, as from `--set load.scan=false`. Each speed-up is over its own run's baseline.
"""

import sys
from collections import defaultdict

from specctl.analysis.results import assess
from specctl.runner.runs.lookup import find_run


def speedups(run, of_a_scan):
    """By concurrency and N."""
    measured = find_run(run).measurements(with_scans=True)
    own = (one for one in measured if bool(one.boot.scan) == of_a_scan or not one.boot.setting.n)
    found = defaultdict(dict)
    for result in (trial.result for trial in assess(own) if trial.result.n):
        found[result.concurrency][result.n] = result.speedup
    return found


def main(scan_run, boots_run):
    booted = speedups(boots_run, of_a_scan=False)
    for concurrency, scan in sorted(speedups(scan_run, of_a_scan=True).items()):
        best, boot = max(scan, key=scan.get), booted[concurrency]
        loss = f"{1 - boot[best] / max(boot.values()):.1%}" if best in boot else "an unknown share"
        print(f"Concurrency {concurrency}: the scan's best is N={best}, which gives up {loss}")
        for n, speedup in sorted(scan.items()):
            against = f" against {boot[n]:.2f}x: {speedup / boot[n] - 1:+.1%}" if n in boot else ""
            print(f"  N={n}: {speedup:.2f}x{against}")


if __name__ == "__main__":
    main(*sys.argv[1:])
