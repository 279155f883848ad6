"""Checking this machine, and serving MLflow's pages."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from specctl.common import limits, paths
from specctl.common.errors import ObstacleError
from specctl.common.model import Model
from specctl.common.progress import count
from specctl.common.unresolved import Unresolved
from specctl.engine import environments
from specctl.engine.claims import is_busy
from specctl.engine.daemon import connect, docker_errors
from specctl.engine.gpus import KFD, all_gpus, use_of
from specctl.engine.installed import installation_of
from specctl.engine.leftovers import leftovers
from specctl.engine.machine import read_machine
from specctl.experiment.machine import Machine
from specctl.lock.hub import Hub, offline_by_environment
from specctl.record import store
from specctl.runner.results import upload_pending
from specctl.tracking import connection

_LITTLE_SPACE = 20 * limits.GIB
_PROBE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Check(Model):
    name: str
    status: Literal["ok", "absent", "warning", "error"]
    detail: str


class Diagnosis(Model):
    ok: bool
    machine: Machine
    checks: list[Check]


def diagnose(offline: bool) -> Diagnosis:
    """Only what stops every recipe is an error: each engine is optional."""
    machine = read_machine()
    checks = [*_hardware(machine), *_engines(), *_folders(), *_services(offline)]
    return Diagnosis(ok=all(c.status != "error" for c in checks), machine=machine, checks=checks)


def ui_command(port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment of an MLflow server on our store, on loopback."""
    upload_pending()
    with connection.mlflow_client():
        env = {**os.environ, "MLFLOW_BACKEND_STORE_URI": connection.tracking_uri()}
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    artifacts = ["--artifacts-destination", str(paths.home() / "mlartifacts")]
    env.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    return [*command, "--workers", "1", *artifacts], env


def _hardware(machine: Machine) -> Iterator[Check]:
    detail = f"{machine.cpu}, {machine.cores} cores, {limits.size(machine.memory)}"
    yield Check(name="CPU", status="ok", detail=detail)
    for gpu in machine.gpus:
        use = use_of(gpu)
        facts = [gpu.name, gpu.gfx, limits.size(gpu.memory), gpu.render_node]
        if use.memory is not None:
            facts.append(f"{limits.size(use.memory)} in use, {use.percent or 0}% busy")
        status: Literal["ok", "warning"] = "warning" if is_busy(use) else "ok"
        yield Check(name=f"GPU {gpu.index}", status=status, detail=", ".join(filter(None, facts)))
    if machine.gpus:
        rocm = f", ROCm {machine.rocm}" if machine.rocm else ""
        yield Check(name="Driver", status="ok", detail=f"{machine.driver or 'in the kernel'}{rocm}")
    else:
        detail = (
            "the environment hides them all" if all_gpus() else "none; `engine: cpu` needs none"
        )
        yield Check(name="GPU", status="absent", detail=detail)
    if KFD.exists() and not os.access(KFD, os.R_OK | os.W_OK):
        detail = "only Docker can use the GPUs: join the `render` and `video` groups"
        yield Check(name=str(KFD), status="warning", detail=detail)


def _engines() -> Iterator[Check]:
    try:
        with docker_errors("answer"):
            yield Check(name="Docker", status="ok", detail=connect().version()["Version"])
    except ObstacleError as failure:
        yield Check(name="Docker", status="absent", detail=f"{failure.message}. {failure.fix}")
    if environments.is_installed("cpu"):
        yield Check(name="CPU engine", status="ok", detail=f"vLLM {environments.CPU_VERSION}")
    else:
        yield Check(name="CPU engine", status="absent", detail="it is installed on first use")
    for name, program in (("vLLM", "vllm"), ("Slurm", "sbatch"), ("Apptainer", "apptainer")):
        if path := shutil.which(program):
            found = installation_of(Path(path)) if program == "vllm" else None
            yield Check(name=name, status="ok", detail=f"{path} {found.version if found else ''}")
        else:
            yield Check(name=name, status="absent", detail=f"no `{program}` on PATH")
    if left := leftovers():
        detail = f"{count(len(left), 'leftover')}: run `specctl clean`"
        yield Check(name="Leftovers", status="warning", detail=detail)


def _folders() -> Iterator[Check]:
    for name, folder in (("SPECCTL_HOME", paths.home()), ("SPECCTL_CACHE", paths.cache())):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as failure:
            yield Check(name=name, status="error", detail=f"{folder}: {failure.strerror}")
        else:
            free = shutil.disk_usage(folder).free
            detail = f"{folder}, {limits.size(free)} free"
            yield Check(
                name=name, status="ok" if free > _LITTLE_SPACE else "warning", detail=detail
            )


def _services(offline: bool) -> Iterator[Check]:
    waiting = len(store.pending())
    detail = connection.store_name() + (f"; {count(waiting, 'run')} to upload" if waiting else "")
    try:
        if connection.is_shared() and not offline:
            with connection.mlflow_client() as client:
                client.search_experiments(max_results=1)
        yield Check(name="MLflow", status="ok", detail=detail)
    except ObstacleError as failure:
        yield Check(name="MLflow", status="warning", detail=failure.message)
    if not (offline or offline_by_environment()):
        try:
            Hub().commit(_PROBE_MODEL, "main")
            yield Check(name="Hub", status="ok", detail="it answers")
        except Unresolved as failure:
            yield Check(name="Hub", status="warning", detail=failure.message)
