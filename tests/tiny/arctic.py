"""Builds arctic-inference, which `suffix` needs before vLLM 0.34, beside an engine.

It is published as source only, and takes a C++20 compiler. Left to itself, pip would build it
against a CUDA torch of several gigabytes; the engine's own torch will do.
"""

import os
import subprocess
import sys
import tempfile

from filelock import FileLock

ARCTIC = "arctic-inference==0.1.1"  # the release that vLLM asks for
BUILD_TOOLS = ("setuptools", "wheel", "cmake", "ninja", "nanobind==2.9.2", "grpcio-tools")


def arctic_inference(folder, python):
    """Build into `folder` once, for that Python, and return the variables that the server needs."""
    folder.mkdir(parents=True, exist_ok=True)
    installed = folder / f".installed-{python.parents[1].name}"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--upgrade"]
    with FileLock(folder / ".lock"), tempfile.TemporaryDirectory() as tools:
        if not installed.exists():
            subprocess.run([*install, "--target", tools, *BUILD_TOOLS], check=True)
            subprocess.run(
                [*install, "--target", folder, "--no-deps", "--no-build-isolation", ARCTIC],
                env=os.environ | {"PYTHONPATH": tools, "PATH": f"{tools}/bin:{os.environ['PATH']}"},
                check=True,
            )
            installed.touch()
    return {"PYTHONPATH": str(folder)}
