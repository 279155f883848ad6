"""Slurm's commands, and the user's settings for them."""

import getpass
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from specctl.common import paths
from specctl.common.codes import Runtime
from specctl.common.errors import InputError, ObstacleError
from specctl.common.model import StrictModel
from specctl.recipe import tree
from specctl.recipe.source import read_text


class Refused(ObstacleError):
    """Slurm did not take a job."""


class SlurmSettings(StrictModel):
    """From flags, over `slurm:` in SPECCTL_HOME/settings.yaml. Never from a recipe."""

    partition: str | None = None
    account: str | None = None
    time: str | int | None = None
    gpus_per_job: int | None = Field(None, ge=0)
    settings_per_job: int | None = Field(None, ge=1)
    runtime: Runtime = "docker"
    sbatch: list[str] = []

    @property
    def options(self) -> list[str]:
        named = {"partition": self.partition, "account": self.account, "time": self.time}
        return [*(f"--{name}={value}" for name, value in named.items() if value), *self.sbatch]


def slurm_settings(flags: Mapping[str, Any]) -> SlurmSettings:
    file = paths.home() / "settings.yaml"
    try:
        stored = (tree.parse(read_text(file)).plain() or {}) if file.is_file() else {}
        given = {name: value for name, value in flags.items() if value not in (None, ())}
        return SlurmSettings.model_validate({**(stored.get("slurm") or {}), **given})
    except tree.YamlError as failure:
        raise InputError(f"{file}:{failure.line}: {failure.message}", failure.fix) from None
    except (ValidationError, AttributeError, TypeError) as failure:
        first = failure.errors()[0] if isinstance(failure, ValidationError) else None
        problem = f"slurm.{first['loc'][0]}: {first['msg']}" if first else "`slurm` needs keys"
        fix = f"The keys under `slurm:` are {', '.join(SlurmSettings.model_fields)}."
        raise InputError(f"{file}: {problem}", fix) from None


def submit(script: Path, secrets: Mapping[str, str]) -> str:
    return _run("sbatch", "--parsable", str(script), env=secrets).strip().partition(";")[0]


def states(name: str) -> dict[str, str]:
    """Unfinished jobs by id. They are found by name, so none is lost if we die while submitting."""
    listed = _run("squeue", "--noheader", "--format=%i %T", *_ours(name))
    return {job: state for job, _, state in (line.partition(" ") for line in listed.splitlines())}


def cancel(name: str) -> None:
    _run("scancel", *_ours(name))


def _ours(name: str) -> tuple[str, str]:
    return f"--user={getpass.getuser()}", f"--name={name}"


def _run(*command: str, env: Mapping[str, str] | None = None) -> str:
    # Variables such as SQUEUE_PARTITION would hide our jobs.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env={**inherited, **(env or {})}
        )
    except FileNotFoundError:
        raise ObstacleError(f"`{command[0]}` is not on PATH", "Run this on a login node.") from None
    if done.returncode:
        message = f"{command[0]} failed: {done.stderr.strip()}"
        kind = Refused if command[0] == "sbatch" else ObstacleError
        raise kind(message, "Check the partition, account, time and GPUs.")
    return done.stdout
