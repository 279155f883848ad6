"""Slurm's commands, and the user's settings for them."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from specctl.common import paths
from specctl.common.codes import Runtime
from specctl.common.encoding import read_text
from specctl.common.errors import InputError, ObstacleError
from specctl.common.model import StrictModel
from specctl.recipe import tree
from specctl.runner.places.cluster import Refused

# With these, specctl would not find its jobs, or they would not be the ones that it wrote.
_RESERVED = re.compile(r"--(job-name|array|clusters?|wrap|wait|test-only)(=|$)|-[JaMW]")
_NOT_PASSED_ON = ("SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX", "SBATCH_WAIT")
_NO_BEARING = ("SBATCH_ACCOUNT", "SBATCH_TIMELIMIT", "SBATCH_JOB_NAME", "SBATCH_EXPORT")


class NotQueued(Refused):
    """Slurm did not take a job."""

    @property
    def is_limit(self) -> bool:
        """Whether it is for the number of jobs that are queued already."""
        return bool(re.search(r"(Max|Grp)Submit|temporarily unavailable", self.message))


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
        own = [f"--{name}={shlex.quote(str(value))}" for name, value in named.items() if value]
        return [*own, *self.sbatch]


def slurm_settings(flags: Mapping[str, Any]) -> SlurmSettings:
    file = paths.home() / "settings.yaml"
    try:
        stored = (tree.parse(read_text(file)).plain() or {}) if file.is_file() else {}
        given = {name: value for name, value in flags.items() if value not in (None, ())}
        settings = SlurmSettings.model_validate({**(stored.get("slurm") or {}), **given})
    except tree.YamlError as failure:
        raise InputError(f"{file}:{failure.line}: {failure.message}", failure.fix) from None
    except (ValidationError, AttributeError, TypeError) as failure:
        first = failure.errors()[0] if isinstance(failure, ValidationError) else None
        problem = f"slurm.{first['loc'][0]}: {first['msg']}" if first else "`slurm` is no mapping"
        fix = f"The keys under `slurm:` are {', '.join(SlurmSettings.model_fields)}."
        raise InputError(f"{file}: {problem}.", fix) from None
    for option in settings.sbatch:
        if reserved := next(filter(_RESERVED.match, words(option)), None):
            fix = "Leave it out. For another cluster, export SLURM_CLUSTERS."
            raise InputError(f"With sbatch's `{reserved}`, specctl would lose its jobs.", fix)
    return settings


def words(option: str) -> list[str]:
    """An option as arguments, split as a line of a script would be."""
    with suppress(ValueError):
        if option.lstrip().startswith("-"):
            return shlex.split(option, comments=True)
    fix = "Write it as sbatch takes it, such as --mem=64G, and close any quotes."
    raise InputError(f"`{option}` is not an option of sbatch.", fix)


def variables() -> dict[str, str]:
    """Those that decide where a job runs, and with what."""
    return {
        name: value
        for name, value in sorted(os.environ.items())
        if name.startswith(("SBATCH_", "SLURM_CLUSTERS"))
        and not name.startswith(_NOT_PASSED_ON + _NO_BEARING)
    }


def submit(script: Path, options: Sequence[str], secrets: Mapping[str, str]) -> str:
    """The script has the options too, but only arguments outrank SBATCH_* variables."""
    answer = _run("sbatch", "--parsable", *options, str(script), env=secrets)
    return answer.strip().partition(";")[0]


def states(name: str) -> dict[str, str]:
    """Unfinished jobs by id. They are found by name, so none is lost if we die while submitting."""
    return _queue("%T", f"--name={name}")


def scripts_queued() -> set[str]:
    """Of all this user's unfinished jobs."""
    return set(_queue("%o").values())


def _queue(field: str, *filters: str) -> dict[str, str]:
    """Without --all, an ordinary user does not see even their own jobs in a hidden partition."""
    listed = _run("squeue", "--noheader", "--all", f"--format=%i {field}", _ours(), *filters)
    rows = (line.partition(" ") for line in listed.splitlines())
    return {job: value for job, _, value in rows if job[:1].isdigit()}


def cancel(name: str) -> None:
    _run("scancel", _ours(), f"--name={name}")


def _ours() -> str:
    return f"--user={os.getuid()}"  # USER may be another's, as after `su`.


def _run(*command: str, env: Mapping[str, str] | None = None) -> str:
    # Variables such as SQUEUE_PARTITION would hide our jobs.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_PASSED_ON)}
    if clusters := inherited.get("SBATCH_CLUSTERS"):  # Look for jobs where they are sent.
        inherited["SLURM_CLUSTERS"] = clusters
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env={**inherited, **(env or {})}
        )
    except FileNotFoundError:
        raise ObstacleError(
            f"`{command[0]}` is not on PATH.", "Run this on a login node."
        ) from None
    if done.returncode:
        message = f"{command[0]} failed: {done.stderr.strip()}"
        message = message.replace(f"{command[0]}: error: ", "").replace("\n", "; ")
        kind = NotQueued if command[0] == "sbatch" else ObstacleError
        raise kind(message, "Check the partition, account, time and GPUs.")
    return done.stdout
