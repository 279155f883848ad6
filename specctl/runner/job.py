"""All that a process needs to carry out boots, with no network and no recipe file."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from specctl.checks.memory import estimate
from specctl.checks.subject import Host, Subject
from specctl.common import paths, secrets
from specctl.common.errors import InputError
from specctl.common.files import replacing, write_text
from specctl.common.model import Model
from specctl.engine.launch import Engine
from specctl.lock.datasets.prompts import Messages
from specctl.lock.datasets.resolve import stored_name
from specctl.lock.files import lock_text
from specctl.lock.hub import Hub, split_revision
from specctl.lock.resolved import Resolved
from specctl.recipe.source import placeholder
from specctl.record.folder import LOCK, RECIPE, RunFolder


class Patience(Model):
    """Seconds."""

    boot: float = 3600  # A large model with a cold compile cache takes tens of minutes.
    stall: float = 600  # with no byte from the server on any request


class Job(Model):
    run: Path
    engine: Engine
    inputs: dict[str, Path]  # the lock's names for weights and files, and where they are
    prompts: Path  # the run folder, or for a private run a folder outside the record
    private: bool
    estimated_weights: dict[str, int] = {}  # by candidate
    patience: Patience = Field(default_factory=Patience)
    profile: bool = False
    original: Path | None = None  # the run that is being reproduced
    secrets: dict[str, str] = Field({}, exclude=True)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.run)

    def with_secrets(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: _value(name, value, self.secrets) for name, value in env.items()}


def fetch_inputs(resolved: Resolved, offline: bool) -> dict[str, Path]:
    """Weights come to the host, at the locked commit. Also checks that no secret is missing."""
    lock = resolved.lock
    inputs = dict(resolved.files)
    for candidate in lock.all_candidates():
        for name, value in lock.env_for(candidate).items():
            _value(name, value, resolved.source.secrets)
    for name in filter(None, [lock.model, *(c.draft for c in lock.all_candidates())]):
        is_local = paths.is_local(name)
        inputs[name] = Path(name) if is_local else Hub(offline).weights(*split_revision(name))
    return inputs


def estimated_weights(resolved: Resolved) -> dict[str, int]:
    estimates = {
        str(candidate.name): estimate(Subject(resolved, Host(), candidate, index))
        for index, candidate in enumerate(resolved.lock.all_candidates())
    }
    return {name: int(need.weights) for name, need in estimates.items() if need}


def store_inputs(folder: Path, resolved: Resolved) -> None:
    """What it takes to reproduce the run, but for weights and image."""
    write_text(folder / RECIPE, resolved.source.document.text)
    write_text(folder / LOCK, lock_text(resolved.lock))
    for spelling, file in resolved.files.items():
        stored = folder / "files" / resolved.pins.files[spelling]
        with replacing(stored) as copy, file.open("rb") as source:
            shutil.copyfileobj(source, copy)
    if not resolved.lock.private:
        store_prompts(folder, resolved)


def store_prompts(folder: Path, resolved: Resolved) -> None:
    for name, prompts in resolved.prompts.items():
        _write_prompts(folder / stored_name(resolved.pins.prompts[name].sha256), prompts)


def _write_prompts(path: Path, prompts: list[Messages]) -> None:
    with replacing(path) as file:
        file.writelines(json.dumps({"messages": prompt}).encode() + b"\n" for prompt in prompts)


def _value(name: str, value: str, held: Mapping[str, str]) -> str:
    if value != placeholder(name):
        return value
    found = held.get(name) or os.environ.get(name)
    if found is None:
        raise InputError(f"the recipe takes {name} from the environment", f"Export {name}.")
    if secrets.is_secret(name, found):
        secrets.remember(found)
    return found
