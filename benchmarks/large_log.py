"""Peak memory and time of `specctl lock` on a 1 GB log. The bound is 500 MB.

python -m benchmarks.large_log [GIGABYTES]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from specctl.lock.model import Lock
from tests.inputs.project import Project
from tests.support import SPECCTL

BOUND_MB = 500
TOOL = {"name": "find", "parameters": {"type": "object", "properties": {"a": {"type": "string"}}}}
# By the words that a prompt repeats, and how often. An emoji makes Python's text four times as big.
LOGS = {
    "4 kB rows": ("parcel ", 500),
    "1 MB rows": ("parcel ", 150_000),
    "8 MB rows with emoji": ("parcel " * 99 + "\N{PACKAGE}", 11_000),
}


def write_log(path, words, times, size):
    with path.open("w") as file:
        number = 0
        while file.tell() < size:
            messages = [{"role": "user", "content": f"{number} {words * times}"}]
            request = {"messages": messages, "tools": [{"type": "function", "function": TOOL}]}
            row = {"session": number // 50 * 10 + number % 10, "everyone": 1, "request": request}
            file.write(json.dumps(row) + "\n")
            number += 1


def measure(project, group_by):
    dataset = {"source": "./log.jsonl"} | ({"group_by": group_by} if group_by else {})
    waived = ["prompt-too-long", "tool-parser-missing"]
    recipe = project.recipe(method="ngram", dataset=dataset, waive=waived)
    began = time.monotonic()
    command = [*SPECCTL, "lock", "--offline", "--update", str(recipe)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    requests = Lock.read(recipe.with_suffix(".lock.yaml")).pins.prompts["log"].count
    return usage.ru_maxrss * 1024 / 1e6, time.monotonic() - began, requests


def main(gigabytes):
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        for name, (words, times) in LOGS.items():
            write_log(project.folder / "log.jsonl", words, times, gigabytes * 1e9)
            for group_by in (None, "session", "everyone"):
                peak, seconds, requests = measure(project, group_by)
                peaks.append(peak)
                figures = f"{peak:.0f} MB, {seconds:.0f} s, {requests} requests"
                print(f"{name}, group_by {group_by}: {figures}", flush=True)
    return max(peaks) > BOUND_MB


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 1))
