"""The load client on an instant server: beside `vllm bench serve`, and at ten times the load.

python -m benchmarks.load_client
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from huggingface_hub import snapshot_download

from benchmarks.servers import bench_env, bench_serve, our_pass
from specctl.engine.ready import cpu_executable
from tests.support import SPECCTL, answers, free_port, wait_for

SERVER = Path(__file__).with_name("instant_server.py")
REQUESTS, TOKENS, ROUNDS = 1024, 500, 3


def write_prompts(path, count):
    path.write_text("".join(json.dumps({"prompt": f"Prompt {n}"}) + "\n" for n in range(count)))


def our_cpu_seconds(socket, concurrency):
    began = time.process_time()
    timed = our_pass(socket, ["Prompt"] * REQUESTS, TOKENS, concurrency)
    assert sum(timed.tokens) == REQUESTS * TOKENS
    return time.process_time() - began


def their_cpu_seconds(folder, port, concurrency):
    """From its own mark that the main run starts to its table, so start-up is not counted."""
    tokenizer = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
    load = folder / "prompts.jsonl", REQUESTS, TOKENS, concurrency
    command = bench_serve(cpu_executable(False), port, tokenizer, *load)
    env = bench_env(folder) | {"PYTHONUNBUFFERED": "1"}
    marks = []
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as bench:
        for line in bench.stdout:
            if "Starting main benchmark run" in line or "Serving Benchmark Result" in line:
                marks.append(sum(bench.cpu_times()[:2]))
            if "Total generated tokens" in line:
                assert int(line.split()[-1]) == REQUESTS * TOKENS
    return marks[1] - marks[0]


def against_the_peer(folder):
    port, socket = free_port(), folder / "server.sock"
    write_prompts(folder / "prompts.jsonl", REQUESTS)
    server = subprocess.Popen([sys.executable, SERVER, "--uds", socket, "--port", str(port)])
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        for concurrency in (64, 512):
            pairs = [
                (our_cpu_seconds(socket, concurrency), their_cpu_seconds(folder, port, concurrency))
                for _ in range(ROUNDS)
            ]
            ours, theirs = (REQUESTS * TOKENS / median(side) for side in zip(*pairs, strict=True))
            print(
                f"concurrency {concurrency}: {ours:,.0f} against "
                f"{theirs:,.0f} tokens per CPU second, {ours / theirs:.2f}"
            )
    finally:
        server.terminate()
        server.wait()


def under_ten_times_the_load(folder):
    (folder / "model").mkdir()
    (folder / "model" / "config.json").write_text("{}")
    (folder / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{SERVER}" "$@"\n')
    (folder / "vllm").chmod(0o755)
    write_prompts(folder / "many.jsonl", 10_000)
    for prompts in (1000, 10_000):
        load = {"prompts": prompts, "max_tokens": 1000, "concurrency": 64, "repeats": 2}
        recipe = {
            "model": "./model",
            "method": "none",
            "engine": "./vllm",
            "dataset": "./many.jsonl",
            "load": load,
        }
        (folder / "recipe.yaml").write_text(json.dumps(recipe))
        began = time.monotonic()
        env = os.environ | {"SPECCTL_HOME": str(folder / f"home-{prompts}")}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([*SPECCTL, "apply", folder / "recipe.yaml"], env=env, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        print(
            f"{prompts} requests of 1000 tokens, twice: "
            f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1000:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        against_the_peer(Path(scratch))
        under_ten_times_the_load(Path(scratch))
