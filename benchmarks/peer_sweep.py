"""One sweep by specctl and by `vllm bench sweep serve`, with the same servers and prompts.

    python -m benchmarks.peer_sweep GSM8K_TEST.jsonl

A baseline and ngram at N=2 and 5; two workloads of 6 prompts and 48 tokens; 2 passes.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.servers import bench_env
from specctl.engine.ready import cpu_executable
from specctl.lock.hub import Hub, split_revision
from specctl.record.folder import RunFolder
from tests.support import SPECCTL, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOOKUP = {"prompt_lookup_min": 2, "prompt_lookup_max": 4}


def timed(command, status=0, **options):
    began = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr[-2000:]
    return time.monotonic() - began, done.stdout


def ours(folder, gsm8k):
    recipe = {
        "model": MODEL,
        "method": "ngram",
        "n": [2, 5],
        "speculative": LOOKUP,
        "engine": "cpu",
    }
    recipe |= {"serve": {"max_model_len": 1024}, "dataset": ["edits", str(gsm8k)]}
    recipe["load"] = {"prompts": 6, "max_tokens": 48, "repeats": 2, "warmup": 0}  # as the peer has
    (folder / "sweep.yaml").write_text(json.dumps(recipe))
    env = os.environ | {"SPECCTL_HOME": str(folder / "home")}
    apply = [*SPECCTL, "apply", folder / "sweep.yaml", "--json"]
    first, output = timed(apply, env=env)
    unchanged = min(timed(apply, env=env)[0] for _ in range(3))
    validate = [
        *SPECCTL,
        "validate",
        folder / "sweep.yaml",
        "--set",
        "speculative.prompt_lokup_max=4",
    ]
    refusing = min(timed(validate, status=1, env=env)[0] for _ in range(3))
    return first, unchanged, refusing, RunFolder(Path(json.loads(output)["folder"]))


def theirs(folder, run):
    vllm, port, env = cpu_executable(False), free_port(), bench_env(folder)
    model = Hub().weights(*split_revision(run.lock().model))
    serve = [vllm, "serve", model, "--host", "127.0.0.1", "--port", port, "--max-model-len", 1024]
    serve += ["--dtype", "float32", "--enforce-eager", "--served-model-name", "model"]
    bench = [
        vllm,
        "bench",
        "serve",
        "--backend",
        "openai-chat",
        "--endpoint",
        "/v1/chat/completions",
    ]
    bench += ["--port", port, "--model", "model", "--tokenizer", model, "--temperature", 0]
    bench += ["--dataset-name", "custom", "--skip-chat-template", "--custom-output-len", 48]
    bench += ["--num-prompts", 6, "--max-concurrency", 1]
    configs = {n: {"method": "ngram", "num_speculative_tokens": n, **LOOKUP} for n in (2, 5)}
    servers = {"plain": {}} | {
        f"n{n}": {"speculative_config": json.dumps(c)} for n, c in configs.items()
    }
    workloads = {}
    for file in run.path.glob("prompts/*"):
        texts = [
            json.loads(line)["messages"][0]["content"] for line in file.read_text().splitlines()
        ]
        (folder / file.name).write_text("".join(json.dumps({"prompt": t}) + "\n" for t in texts))
        workloads[file.stem] = {"dataset_path": str(folder / file.name)}
    sweep = [vllm, "bench", "sweep", "serve", "--num-runs", 2, "--output-dir", folder / "theirs"]
    for name, command, params in (("serve", serve, servers), ("bench", bench, workloads)):
        (folder / f"{name}.json").write_text(json.dumps(params))
        sweep += [
            f"--{name}-cmd",
            shlex.join(map(str, command)),
            f"--{name}-params",
            folder / f"{name}.json",
        ]
    whole, _ = timed(sweep, env=env)
    misspelled = json.dumps({**configs[2], "prompt_lokup_max": 4})
    return whole, timed([*serve, "--speculative-config", misspelled], status=1, env=env)[0]


def main(folder, gsm8k):
    first, unchanged, refusing, run = ours(folder, gsm8k)
    booting = sum(boot.boot_seconds for boot in run.boots())
    requests = sum(one.seconds for measured in run.measurements() for one in measured.passes)
    rest = first - booting - requests
    print(
        f"specctl: {first:.0f} s: boots {booting:.0f}, requests {requests:.0f}, the rest {rest:.1f}"
    )
    print(f"the rest, which includes stopping servers: {rest / first:.1%}")
    print(f"unchanged apply: {unchanged:.2f} s, 1/{first / unchanged:.0f} of the first", flush=True)
    peer, peer_refusing = theirs(folder, run)
    print(f"vllm bench sweep serve: {peer:.0f} s; ratio {first / peer:.2f}")
    print(
        f"a misspelled key: {refusing:.2f} s against {peer_refusing:.1f} s, "
        f"1/{peer_refusing / refusing:.0f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), Path(sys.argv[1]).absolute())
