"""One sweep by specctl and by `vllm bench sweep serve`, with the same flags and prompts.

    python -m benchmarks.peer_sweep ours RECIPE FOLDER
    python -m benchmarks.peer_sweep theirs RECIPE FOLDER PROMPTS...
    python -m benchmarks.peer_sweep show SAMPLES

The recipe has one draft, an installed engine, plain prompts at temperature 0, and `max_tokens`.
Each tool starts with empty compile caches. The peer has no rule for stopping, so PROMPTS gives its
number of prompts at each concurrency. Boots are bound by the host's CPU, so both print the
geometric mean time of specctl's probe of it.

Both print the sampling error of each speed-up, by the same jackknife, so that their precision can
be compared. The peer's samples are kept in FOLDER/samples.json, which `show` reads.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.servers import bench_serve, probing, with_pandas
from specctl.analysis.results import assess
from specctl.loads.sampling import prompt_error
from specctl.lock.build import Purpose
from specctl.planning.command import inputs_of, serve_command
from specctl.planning.matrix import TrialMatrix
from specctl.record.folder import RunFolder
from specctl.registry.sources import open_source
from specctl.runner.boot.kit import environment, fetch_kit
from specctl.runner.options import RunOptions
from specctl.runner.preflight import ready_to_run
from tests.support import SPECCTL, free_port


def stamped(command, log, env, cwd=None):
    """Each line of its output, with the second at which it came. The last marks its end."""
    began, lines, argv = time.monotonic(), [], list(map(str, command))
    options = {"env": env | {"PYTHONUNBUFFERED": "1"}, "cwd": cwd, "text": True}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        log.open("w") as file,
        probing() as probes,
        subprocess.Popen(argv, **pipes, **options) as tool,
    ):
        for line in chain(tool.stdout, ["\n"]):
            lines.append((time.monotonic() - began, line))
            print(f"{lines[-1][0]:7.1f} {line}", end="", file=file, flush=True)
    assert tool.returncode == 0, log.read_text()[-4000:]
    print(f"The probe of the host's CPU took {1e6 * geometric_mean(probes):.0f} microseconds.")
    return lines


def times_of(text, lines):
    return [second for second, line in lines if text in line]


def empty_caches(folder):
    return {"VLLM_CACHE_ROOT": str(folder), "CUDA_CACHE_PATH": str(folder / "cuda")}


def print_profile(tool, whole, before, boots, requests):
    each, rest = " + ".join(f"{one:.0f}" for one in boots), whole - before - sum(boots) - requests
    print(
        f"{tool}: {whole:.0f} s; before the first boot {before:.0f}, boots {each}, "
        f"timed requests {requests:.0f}, the rest {rest:.0f}"
    )


def print_speedup(label, concurrency, prompts, speedup, error):
    print(
        f"  {label}, concurrency {concurrency}: {speedup:.3f}x, give or take "
        f"{error.half_width():.1%}, on {prompts} prompts"
    )


def ours(recipe, folder, resolved, kit):
    env = os.environ | empty_caches(folder / "our-caches") | {"SPECCTL_HOME": str(folder / "home")}
    lines = stamped([*SPECCTL, "apply", recipe, "--fresh"], folder / "ours.log", env)
    (run,) = map(RunFolder, folder.glob("home/runs/*/"))
    measured = run.measurements(with_scans=True)
    # Trials on one server share their survey, which counts once.
    requests = sum({one.wall_seconds for trial in measured for one in trial.passes})
    boots = [boot.boot_seconds for boot in run.boots()]
    print_profile("specctl", lines[-1][0], times_of("Boot 1", lines)[0], boots, requests)
    scanned = [one for one in measured if one.boot.scan or one.boot.setting.is_baseline]
    for trial in chain(assess(scanned), assess(run.measurements())):
        if trial.setting.n and (baseline := trial.paired_baseline):
            ratio, result = trial.load.speed_ratio(trial.samples, baseline.samples), trial.result
            label = f"N={result.n} ({result.measured_on})"
            print_speedup(label, result.concurrency, result.measured_prompts, ratio.value, ratio)


def theirs(recipe, folder, resolved, kit, *counts):
    matrix, port, vllm = TrialMatrix.of(resolved.lock), free_port(), kit.engine.location
    plain = matrix.settings[0].without_speculation()
    for place, name in inputs_of(matrix.settings[-1]).items():
        (folder / place).parent.mkdir(exist_ok=True)
        (folder / place).symlink_to(kit.inputs[name])
    argv = serve_command(plain)
    serve = [vllm, *argv[1 : argv.index("--uds")], "--host", "127.0.0.1", "--port", port]
    servers = {"plain": {}}
    servers |= {f"n{s.n}": {"speculative_config": serve_command(s)[-1]} for s in matrix.settings}
    bench = [*bench_serve(vllm, port, argv[2], "unset", 1, 1, 1), "--save-detailed"]
    loads = {}
    for workload, count in zip(matrix.workloads, map(int, counts), strict=True):
        texts = [one.messages[0]["content"] for one in resolved.prompts[workload.dataset][:count]]
        file = folder / f"{workload.at_once}.jsonl"
        file.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
        loads[f"c{workload.at_once}"] = {
            "dataset_path": file.name,
            "num_prompts": count,
            "custom_output_len": workload.max_tokens,
            "max_concurrency": workload.at_once,
        }
    sweep = [vllm, "bench", "sweep", "serve", "--num-runs", 1, "--output-dir", "theirs"]
    sweep += ["--server-ready-timeout", 900, "--show-stdout"]
    for name, command, params in ("serve", serve, servers), ("bench", bench, loads):
        (folder / f"{name}.json").write_text(json.dumps(params))
        sweep += [f"--{name}-cmd", shlex.join(map(str, command))]
        sweep += [f"--{name}-params", f"{name}.json"]
    env = with_pandas(folder) | environment(plain, kit.engine.is_cpu_build, network=False)
    lines = stamped(
        sweep, folder / "theirs.log", env | empty_caches(folder / "their-caches"), folder
    )
    (file := folder / "samples.json").write_text(json.dumps(their_samples(folder, lines)) + "\n")
    show(file)


def their_samples(folder, lines):
    """When each server and benchmark began, and each request's tokens and milliseconds."""
    benchmarks = []
    for file in sorted(folder.glob("theirs/*/*/run=*")):
        result = json.loads(file.read_text())
        assert not result["failed"]
        config = json.loads(result.get("speculative_config", "{}"))
        latencies = np.add(result["ttfts"], list(map(sum, result["itls"])))
        benchmarks.append(
            {
                "n": config.get("num_speculative_tokens"),
                "concurrency": result["max_concurrency"],
                "seconds": round(result["duration"], 3),
                "tokens": result["output_lens"],
                "latency_ms": [round(1000 * seconds) for seconds in latencies],
            }
        )
    assert benchmarks
    return {
        "seconds": lines[-1][0],
        "servers_began": times_of("[BEGIN SERVER]", lines),
        "benchmarks_began": times_of("[BEGIN BENCHMARK]", lines),
        "benchmarks": benchmarks,
    }


def show(file):
    def totals(benchmark):
        return np.column_stack([benchmark["tokens"], benchmark["latency_ms"]]).astype(float)

    def tokens_per_s(benchmark):
        return sum(benchmark["tokens"]) / benchmark["seconds"]

    samples = json.loads(Path(file).read_text())
    starts, benchmarks = samples["servers_began"], samples["benchmarks"]
    boots = [min(t for t in samples["benchmarks_began"] if t > start) - start for start in starts]
    requests = sum(one["seconds"] for one in benchmarks)
    print_profile("vLLM", samples["seconds"], starts[0], boots, requests)
    baselines = {one["concurrency"]: one for one in benchmarks if not one["n"]}
    for one in (one for one in benchmarks if one["n"]):
        baseline = baselines[one["concurrency"]]
        speedup = tokens_per_s(one) / tokens_per_s(baseline)
        error = prompt_error(totals(one), totals(baseline), one["concurrency"])
        print_speedup(f"N={one['n']}", one["concurrency"], len(one["tokens"]), speedup, error)


def measure(tool, recipe, folder, *counts):
    resolved = ready_to_run(open_source(recipe, []), Purpose(False), False, False).resolved
    kit = fetch_kit(resolved, RunOptions())  # so that neither tool waits for a download or a hash
    (folder := Path(folder).absolute()).mkdir()
    {"ours": ours, "theirs": theirs}[tool](recipe, folder, resolved, kit, *counts)


if __name__ == "__main__":
    if sys.argv[1] == "show":
        show(sys.argv[2])
    else:
        measure(*sys.argv[1:])
