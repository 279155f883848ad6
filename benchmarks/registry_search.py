"""How long `specctl registry search` takes on a large registry, start-up included.

python benchmarks/registry_search.py [RECIPES]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from specctl.registry.manifest import Figure, KnownDraft, Manifest
from specctl.registry.registries import MANIFEST, PUBLISHED

METHODS = ("mtp", "eagle3", "dflash", "dspark")
REPEATS = 5


def fill(folder: Path, count: int) -> None:
    """One in ten is a plain file. The others are manifests, which is all that search reads."""
    for number in range(count):
        name, method = f"recipe-{number}", METHODS[number % len(METHODS)]
        model, draft = f"acme/model-{number % 500}", f"acme/draft-{number}"
        if number % 10 == 3:
            keys = {"model": model, "draft": draft, "method": method, "n": [3, 7]}
            recipe = {**keys, "engine": "system", "dataset": "gsm8k"}
            (folder / f"{name}.yaml").write_text(json.dumps(recipe))
            continue
        shared = {"method": method, "dataset": "gsm8k", "hardware": "MI300X", "run": "0" * 12}
        manifest = Manifest(
            model=model,
            description=f"Made-up recipe number {number}",
            hardware="MI300X",
            drafts=[KnownDraft(method=method, draft=draft)],
            figures=[
                Figure(kind="measured", speedup=1 + n / 10, speedup_ci=(1, 2), n=n, **shared)
                for n in range(1, 9)
            ],
            published="",
        )
        version = folder / PUBLISHED / name / "1"
        version.mkdir(parents=True)
        (version / MANIFEST).write_text(json.dumps(manifest.to_json()))


def timed(*arguments: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    before = os.times()
    started = time.perf_counter()
    command = [sys.executable, "-m", "specctl", "registry", *arguments]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4])


def main() -> None:
    count = int(sys.argv[1]) if sys.argv[1:] else 5000
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(SPECCTL_HOME=f"{scratch}/home", SPECCTL_CACHE=f"{scratch}/cache")
        # An installed specctl has its bytecode, which a checkout may lack.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = f"{scratch}/bytecode"
        timed("search")
        (folder := Path(scratch, "registry")).mkdir()
        fill(folder, count)
        print(
            "add, which builds the index: {:.2f} s, {:.2f} s of CPU".format(
                *timed("add", "large", str(folder))
            )
        )
        for query in ([], ["number", "4242"], ["--model", "model-42", "--method", "dflash"]):
            samples = [timed("search", *query) for _ in range(REPEATS)]
            clock, cpu = map(statistics.median, zip(*samples, strict=True))
            print(f"{' '.join(['search', *query])}: median {clock:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main()
