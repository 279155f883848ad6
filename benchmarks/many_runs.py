"""`runs` and `diff` with 10,000 trials in SPECCTL_HOME against 100.

python -m benchmarks.many_runs
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import specctl
from tests.scripted.rig import Rig
from tests.support import SPECCTL

TRIALS_PER_RUN = 4


def seconds(*arguments):
    def once():
        began = time.monotonic()
        subprocess.run([*SPECCTL, *arguments], check=True, capture_output=True)
        return time.monotonic() - began

    return min(once() for _ in range(5))


def main(folder):
    os.environ["SPECCTL_HOME"] = str(folder / "home")
    first = specctl.apply(Rig(folder / "rig")(n=[1, 2, 3])).folder
    info = json.loads((first / "run.json").read_text())
    timings, runs = [], 1
    for trials in (100, 10_000):
        while runs * TRIALS_PER_RUN < trials:
            copy = shutil.copytree(first, first.with_name(f"{runs:012x}"), copy_function=os.link)
            (copy / "run.json").unlink()
            (copy / "run.json").write_text(json.dumps(info | {"id": copy.name}))
            runs += 1
        timings.append([seconds("runs", "--method", "ngram"), seconds("diff")])
    for command, few, many in zip(("runs", "diff"), *timings, strict=True):
        print(f"{command}: {few:.2f} s with 100 trials, {many:.2f} s with 10,000: {many / few:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
