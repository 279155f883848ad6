"""A default sweep on the batching server: this checkout's time against 0.1.0's, and where it goes.

    python -m benchmarks.sweep_time [TRAFFIC ...]

A baseline and N=2 and 5, at concurrency 1 and 32. 0.1.0 is taken from the git history.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from math import sqrt
from pathlib import Path

import numpy as np

from specctl.record.folder import RunFolder
from tests.scripted.batching import Model, steps_of
from tests.scripted.rig import Rig

ROOT, RELEASE = Path(__file__).parent.parent, "6456b79"
PROMPTS = [f"Prompt {number}" for number in range(8000)]
MAX_TOKENS, WITHIN = 1024, 0.03
LONG = {"median_length": 100, "length_spread": 0.7}
TRAFFIC = {"even": LONG | {"acceptance_spread": 0.03}, "uneven": LONG, "short": {}}


def apply(source, folder, traffic):
    rig = Rig(folder)
    rig.batching(PROMPTS, **traffic)
    path = rig(n=[2, 5])
    path.write_text(json.dumps(json.loads(path.read_text()) | {"load": {"concurrency": [1, 32]}}))
    env = os.environ | {"SPECCTL_HOME": str(folder / "home"), "PYTHONPATH": str(source)}
    command, began = [sys.executable, "-m", "specctl", "apply", path, "--json"], time.monotonic()
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return time.monotonic() - began, json.loads(done.stdout)


def worst_error(run, model):
    def error(result):
        speeds = [
            model.true_speed(PROMPTS, n, result["concurrency"], MAX_TOKENS)
            for n in (result["n"], 0)
        ]
        return abs(result["speedup"] * speeds[1] / speeds[0] - 1)

    return max(error(result) for result in run["results"] if result["speedup"])


def prompts_needed(model, n):
    """For tokens per step alone to be within 3% in 19 samples of 20, whatever the stopping rule."""
    answers = [steps_of(model, prompt, n, MAX_TOKENS) for prompt in PROMPTS]
    tokens, steps = np.array([(sum(answer), len(answer)) for answer in answers]).T
    spread = sqrt(np.var(tokens / tokens.mean() - steps / steps.mean()))
    return (1.96 * spread / WITHIN) ** 2


def profile(run, model, whole):
    for measured in RunFolder(Path(run["folder"])).measurements():
        n, load = measured.boot.setting.n or 0, measured.outcome.workload
        seconds = sum(one.wall_seconds for one in measured.passes)
        prompts, whole = len(measured.passes[0].tokens), whole - seconds
        least = f"; 3% needs {prompts_needed(model, n):.0f}" if n else ""
        print(f"  N={n}, concurrency {load.concurrency}: {seconds:.0f} s, {prompts} prompts{least}")
    print(f"  boots, warm-up and the rest: {whole:.0f} s", flush=True)


def main(folder, names):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-xC", folder], input=archive, check=True)
    for name in names or TRAFFIC:
        model = Model(**TRAFFIC[name])
        before, old = apply(folder, folder / f"{name}-before", TRAFFIC[name])
        now, new = apply(ROOT, folder / f"{name}-now", TRAFFIC[name])
        print(f"{name}: {now:.0f} s against {before:.0f} s, {now / before:.2f}; ", end="")
        print(
            f"worst speed-up {worst_error(new, model):.1%} off, was {worst_error(old, model):.1%}"
        )
        profile(new, model, now)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
