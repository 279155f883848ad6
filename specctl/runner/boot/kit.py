"""All that it takes to start a lock's servers, with no network and no recipe file."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import Field

from specctl.checks.rules import can_turn_on
from specctl.checks.view import CandidateView
from specctl.common import paths, secrets
from specctl.common.errors import InputError
from specctl.common.model import Model
from specctl.engine.environments import cpu_env
from specctl.engine.launch import Engine
from specctl.engine.ready import make_ready
from specctl.experiment.machine import Machine
from specctl.experiment.setting import Setting
from specctl.lock.hub import Hub, split_revision
from specctl.lock.model import Lock
from specctl.lock.resolved import Resolved, server_of
from specctl.methods.memory import estimate
from specctl.methods.schedules import ADAPTIVE_KEY
from specctl.planning.command import server_env
from specctl.recipe.secrets import placeholder
from specctl.record.store import new_id
from specctl.runner.options import RunOptions, Timeouts


class Conduct(Model):
    """How trials are carried out, on whatever server."""

    private: bool
    timeouts: Timeouts
    profile: bool
    stops_collapse: bool  # unless the recipe waives it

    def shareable(self, error_text: str) -> str:
        """A server's complaint can quote the prompt."""
        return error_text.partition(":")[0] if self.private else secrets.redact(error_text)


class ServerKit(Conduct):
    """The engine, weights and secrets that a run's servers are started with."""

    engine: Engine  # the lock's own, or if it has none, the first variant's
    other_engines: dict[str, Engine] = {}  # by `Setting.engine`
    inputs: dict[str, Path]  # the lock's names for weights and files, and where they are
    estimated_weights: dict[str, int]  # by `_candidate_key`
    adaptable: list[str] = []  # the candidates that can have adaptive verification, likewise
    secrets: dict[str, str] = Field({}, exclude=True)

    def engine_of(self, setting: Setting) -> Engine:
        return self.other_engines[setting.engine] if setting.engine else self.engine

    @property
    def engines(self) -> list[Engine]:
        return [self.engine, *self.other_engines.values()]

    def weights_of(self, setting: Setting) -> int | None:
        return self.estimated_weights.get(_candidate_key(setting.candidate, setting.variant))

    def is_adaptable(self, setting: Setting) -> bool:
        return _candidate_key(setting.candidate, setting.variant) in self.adaptable


class Session(Model):
    """What the trials of one command on one machine share. A speed-up is formed only within one."""

    id: str = Field(default_factory=new_id)
    kit: Conduct
    machine: Machine
    run: Path
    prompts: Path  # the run folder, or for a private run a folder outside the record
    scratch: Path  # where its boots leave things for each other
    original: Path | None = None  # the run that is being reproduced


class Invocation(Session):
    """A session that starts its own servers."""

    kit: ServerKit


def fetch_kit(
    resolved: Resolved, options: RunOptions, pull: bool = True, download: bool = True
) -> ServerKit:
    """Install or pull the engine, and download the weights. Jobs may do either for themselves."""
    engines = {
        name: make_ready(variant, options.offline, options.runtime, pull)
        for name, variant in {one.own_engine: one for one in resolved.variants}.items()
    }
    return ServerKit(
        engine=engines.get(None, engines[resolved.variants[0].own_engine]),
        other_engines={name: engine for name, engine in engines.items() if name},
        inputs=fetch_inputs(resolved, options.offline, download),
        private=resolved.lock.private,
        estimated_weights=_estimated_weights(resolved),
        adaptable=_adaptable(resolved),
        timeouts=options.timeouts,
        profile=options.profile,
        stops_collapse="acceptance-collapse" not in resolved.lock.waive,
        secrets=resolved.source.secrets,
    )


def environment(setting: Setting, is_cpu_build: bool, network: bool) -> dict[str, str]:
    """A server's variables, with placeholders for secrets."""
    tuning = cpu_env(setting.serve) if is_cpu_build else {}
    return {**tuning, **server_env(setting, network)}


def with_secrets(env: Mapping[str, str], held: Mapping[str, str]) -> dict[str, str]:
    return {name: _value(name, value, held) for name, value in env.items()}


def fetch_inputs(resolved: Resolved, offline: bool, download: bool = True) -> dict[str, Path]:
    """Weights come to the host, at the locked commit. Also checks that no secret is missing."""
    lock = resolved.lock
    inputs = dict(resolved.files)
    for part in resolved.variants:
        for candidate in part.lock.candidates:
            with_secrets(part.lock.env_for(candidate), resolved.source.secrets)
    inputs |= {name: Path(name) for name in weights_of(lock) if paths.is_local(name)}
    return inputs | (fetch_weights(lock, offline) if download else {})


def fetch_weights(lock: Lock, offline: bool) -> dict[str, Path]:
    names = (name for name in weights_of(lock) if not paths.is_local(name))
    return {name: Hub(offline).weights(*split_revision(name)) for name in names}


def weights_of(lock: Lock) -> list[str]:
    """The lock's names for its model and its drafts."""
    return list(dict.fromkeys(filter(None, [lock.model, *(c.draft for c in lock.candidates)])))


def _estimated_weights(resolved: Resolved) -> dict[str, int]:
    estimates = {
        _candidate_key(one.name, part.name): estimate(server_of(part, one))
        for part in resolved.variants
        for one in part.lock.candidates
    }
    return {name: int(need.weights) for name, need in estimates.items() if need}


def _adaptable(resolved: Resolved) -> list[str]:
    return [
        _candidate_key(one.name, part.name)
        for part in resolved.variants
        for index, one in enumerate(part.lock.candidates)
        if can_turn_on(CandidateView.of(part, index), ADAPTIVE_KEY)
    ]


def _candidate_key(candidate: str, variant: str | None) -> str:
    return f"{candidate} under {variant}" if variant else candidate


def _value(name: str, value: str, held: Mapping[str, str]) -> str:
    if value != placeholder(name):
        return value
    found = held.get(name) or os.environ.get(name)
    if found is None:
        raise InputError(
            f"The recipe takes {name} from the environment, but it is not set.", f"Export {name}."
        )
    if secrets.is_secret(name, found):
        secrets.remember(found)
    return found
