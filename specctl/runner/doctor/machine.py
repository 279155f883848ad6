"""Checking this machine, and serving MLflow's pages."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from specctl.common import limits, paths
from specctl.common.errors import ObstacleError
from specctl.common.progress import count
from specctl.common.unresolved import Unresolved
from specctl.engine import environments
from specctl.engine.daemon import connect, docker_errors
from specctl.engine.installed import installation_of
from specctl.engine.leftovers import leftovers
from specctl.engine.machine import read_machine
from specctl.lock.hub import Hub, offline_by_environment
from specctl.recipe.source import Source
from specctl.record import store
from specctl.runner.doctor.diagnosis import Check, Diagnosis
from specctl.runner.doctor.fit import fit_checks
from specctl.runner.doctor.gpus import hardware_checks
from specctl.runner.doctor.kubernetes import cluster_checks
from specctl.runner.places.k8s.place import Kubernetes
from specctl.runner.runs.results import upload_pending
from specctl.tracking import connection

_LITTLE_SPACE = 20 * limits.GIB
_PROBE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def diagnose(offline: bool, source: Source | None = None, is_example: bool = False) -> Diagnosis:
    """An error is what stops every recipe, or the one in `source` unless that is an example."""
    machine, offline = read_machine(), offline or offline_by_environment()
    engines = list(_engines())
    if source and not (is_example or source.recipe.image or source.recipe.vary):
        engines = [c.model_copy(update={"fix": None}) if c.name == "Docker" else c for c in engines]
    has_docker = any(check.name == "Docker" and check.status == "ok" for check in engines)
    checks = [*hardware_checks(machine, has_docker), *engines]
    if source and not is_example:
        checks += fit_checks(source, machine, offline, has_docker, "error")
    elif source and any(gpu.platform == "rocm" for gpu in machine.gpus):
        checks += fit_checks(source, machine, offline, has_docker, "warning")
    checks += [*_folders(), *_services(offline)]
    return Diagnosis(ok=all(c.status != "error" for c in checks), machine=machine, checks=checks)


def diagnose_cluster(place: Kubernetes, offline: bool) -> Diagnosis:
    """This machine's own GPUs and engines do not matter then."""
    checks = [*cluster_checks(place), *_folders(), *_services(offline or offline_by_environment())]
    is_ok = all(check.status != "error" for check in checks)
    return Diagnosis(ok=is_ok, machine=read_machine(), checks=checks)


def ui_command(port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment of an MLflow server on our store, on loopback."""
    upload_pending()
    with connection.mlflow_client():
        env = {**os.environ, "MLFLOW_BACKEND_STORE_URI": connection.tracking_uri()}
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    artifacts = ["--artifacts-destination", str(paths.home() / "mlartifacts")]
    env.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    return [*command, "--workers", "1", *artifacts], env


def _engines() -> Iterator[Check]:
    try:
        with docker_errors("answer"):
            yield Check(name="Docker", status="ok", detail=connect().version()["Version"])
    except ObstacleError as failure:
        yield Check(name="Docker", status="absent", detail=failure.message, fix=failure.fix)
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
        detail = f"{count(len(left), 'leftover')} of a specctl that was killed"
        yield Check(name="Leftovers", status="warning", detail=detail, fix="Run `specctl clean`.")


def _folders() -> Iterator[Check]:
    for name, folder in (("SPECCTL_HOME", paths.home()), ("SPECCTL_CACHE", paths.cache())):
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as failure:
            fix = f"Set {name} to a folder that you can write."
            yield Check(name=name, status="error", detail=f"{folder}: {failure.strerror}", fix=fix)
        else:
            free = shutil.disk_usage(folder).free
            detail = f"{folder}, {limits.size(free)} free"
            if free > _LITTLE_SPACE:
                yield Check(name=name, status="ok", detail=detail)
            else:
                fix = f"Free some space, or set {name} to another disk."
                yield Check(name=name, status="warning", detail=detail, fix=fix)


def _services(offline: bool) -> Iterator[Check]:
    waiting = len(store.pending())
    detail = connection.store_name() + (f"; {count(waiting, 'run')} to upload" if waiting else "")
    try:
        file = connection.database_file()
        if file.exists() if file else not offline:
            connection.require_answer()
        yield Check(name="MLflow", status="ok", detail=detail)
    except ObstacleError as failure:
        yield Check(name="MLflow", status="warning", detail=failure.message, fix=failure.fix)
    if not offline:
        try:
            Hub().commit(_PROBE_MODEL, "main")
            yield Check(name="Hub", status="ok", detail="it answers")
        except Unresolved as failure:
            yield Check(name="Hub", status="warning", detail=failure.message, fix=failure.fix)
