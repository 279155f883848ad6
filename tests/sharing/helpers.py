"""Small recipes, and what a command means once a real shell has read it."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

from specctl.methods.schedules import SCHEDULE_KEY

COMMIT = "a" * 40
IMAGE = "vllm/vllm-openai-rocm:v0.27.1"
TOKEN = "hf_" + "x1" * 12
_SPY = "#!/bin/sh\nprintf '%s\\0' \"$@\"; printf '\\1'; env -0\n"


def load(text):
    return YAML(typ="safe").load(text)


def write_recipe(path, **keys):
    """One that locks offline. A key set to None is left out."""
    recipe = {"model": f"acme/small@{COMMIT}", "method": "ngram", "n": 3, "engine": "cpu"}
    recipe |= {"dataset": "edits", **keys}
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({k: v for k, v in recipe.items() if v is not None}, indent=1))
    return path


def everything_in(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return "".join(file.read_text(errors="replace") for file in files)


def through_shell(script, shell="sh"):
    """The arguments and variables that `vllm` or `docker` gets from this script."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("vllm", "docker"):
            Path(folder, name).write_text(_SPY)
            Path(folder, name).chmod(0o755)
        env = {"PATH": f"{folder}:{os.defpath}", "HOME": "/home"}
        said = subprocess.check_output([shell, "-c", script], env=env, cwd=folder).decode()
    arguments, _, variables = said.partition("\1")
    pairs = dict(line.split("=", 1) for line in variables.split("\0")[:-1])
    of_the_shell = ("PATH", "HOME", "PWD", "SHLVL", "_")
    return arguments.split("\0")[:-1], {k: v for k, v in pairs.items() if k not in of_the_shell}


def flags_of(arguments):
    """Each flag's values, whatever the order and the spelling of names and JSON."""
    flags = {"": []}
    values = flags[""]
    for word in arguments:
        if word.startswith("--"):
            name, equals, word = word[2:].partition("=")
            head, dot, tail = name.partition(".")
            values = flags[head.replace("_", "-") + dot + tail] = []
            if not equals:
                continue
        try:
            values.append(json.loads(word))
        except ValueError:
            values.append(word)
    return flags


def meaning(script, shell="sh"):
    arguments, env = through_shell(script, shell)
    return flags_of(arguments), env


def set_speeds(run, speeds):
    """Give a finished run exact speed-ups, by (concurrency, N or "schedule"); others get 1."""
    (run / "results.json").unlink(missing_ok=True)
    for boot in run.glob("boots/*/boot.json"):
        setting = json.loads(boot.read_text())["setting"]
        name = "schedule" if SCHEDULE_KEY in setting["speculative"] else setting["n"]
        for outcome in boot.parent.glob("*/outcome.json"):
            concurrency = json.loads(outcome.read_text())["workload"]["concurrency"]
            for file in outcome.parent.glob("pass-*.json"):
                timed = json.loads(file.read_text())
                timed["seconds"] = 1 / speeds.get((concurrency, name), 1)
                timed["latency"] = [timed["seconds"]] * len(timed["latency"])
                file.write_text(json.dumps(timed))
