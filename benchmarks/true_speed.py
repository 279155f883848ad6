"""`specctl apply` on the batching server, beside that server's true speed.

python -m benchmarks.true_speed
"""

import os
import tempfile
import time
from pathlib import Path

import specctl
from tests.scripted.batching import Model
from tests.scripted.rig import Rig

PROMPTS = [f"Prompt {number}" for number in range(4000)]
MODEL = {"drift": 0.02, "runaway_share": 0.02}
MAX_TOKENS = 512


def compare(folder, name, **keys):
    rig = Rig(folder / name)
    rig.batching(PROMPTS, **MODEL)
    defaults = {"repeats": None, "warmup": 2, "max_tokens": MAX_TOKENS}
    began = time.monotonic()
    run = specctl.apply(rig(n=[2, 5], load=defaults | keys))
    print(f"{name}: {time.monotonic() - began:.0f} s")
    slowness = {boot["n"]: boot["slowness"] for boot in rig.boots()}

    def truth(n, concurrency):
        return Model(**MODEL).true_speed(PROMPTS, n, concurrency, MAX_TOKENS) / slowness[n]

    for result in run.results:
        ours, plain = (truth(n, result.concurrency) for n in (result.n or 0, 0))
        errors = f"throughput {result.tokens_per_s / ours - 1:+.1%}"
        errors += f", speed-up {result.speedup * plain / ours - 1:+.1%}" if result.speedup else ""
        codes = [found.code for found in result.findings]
        print(f"  {result.workload_label}, {result.label}: {errors}; ", end="")
        print(f"{result.measured_prompts} prompts, {result.occupancy:.0%} full", *codes)


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SPECCTL_HOME"] = f"{folder}/home"
        compare(Path(folder), "steady state", concurrency=[1, 16])
        compare(Path(folder), "drained", concurrency=16, drain=True)


if __name__ == "__main__":
    main()
