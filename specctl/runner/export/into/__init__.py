"""A setting written into the user's own Kubernetes manifest or Compose file.

The importers find the server. After the edit they read the file again, and it is refused unless it
starts exactly the intended server and nothing else in it has changed.
"""

import re
from pathlib import Path
from typing import Any

from specctl.common import limits
from specctl.common.encoding import read_text
from specctl.common.errors import InputError
from specctl.common.findings import KeyPath
from specctl.common.secrets import cleared
from specctl.engine import inherited
from specctl.importers.choosing import chosen_launch
from specctl.importers.documents import documents_in, split_documents
from specctl.importers.launch import Launch
from specctl.importers.reading import Reading
from specctl.importers.sources import Given, read_deployment, require_launch
from specctl.importers.unknown import is_known
from specctl.methods.flags import gpus_needed
from specctl.render.exports import Deployment, variables
from specctl.runner.export.into.arguments import Arguments, edits_for, parsed, wanted_arguments
from specctl.runner.export.into.command import Command
from specctl.runner.export.into.containers import ComposeService, Container, KubernetesContainer
from specctl.runner.export.into.yaml_text import CannotEdit, YamlText

# These choose kernels or the model runner. Other variables may belong to the site, so they stay.
_CHOOSES_KERNELS = re.compile(
    r"VLLM_(ROCM_\w+|USE_(?!MODELSCOPE|RAY)\w+|ATTENTION_BACKEND|BATCH_INVARIANT)"
)
_AUTOSCALERS = ("HorizontalPodAutoscaler", "ScaledObject")


class UserFile:
    """One server in a manifest or Compose file."""

    def __init__(self, path: Path, server: str | None) -> None:
        self._given = Given(path, {}, [], None, server)
        self._text = read_text(path, limits.IMPORT_BYTES)
        self._line_end = "\r\n" if path.is_file() and b"\r" in path.read_bytes() else "\n"
        reading = self._read(self._text)
        self._launch, _, others = chosen_launch(reading, server)
        if others and not server:
            raise InputError(f"{path} has several servers.", others)
        self._unread = reading.notes

    @property
    def image(self) -> str | None:
        image = self._launch.place.image
        return image if image and is_known(image) else None

    def with_setting(self, deployment: Deployment) -> tuple[str, list[str]]:
        """The whole file with the setting in it, and remarks for the user."""
        name = self._given.name
        try:
            text, remarks = self._edited(deployment)
        except CannotEdit as reason:
            fix = "Run `specctl export` without --into, and copy its arguments and variables over."
            raise InputError(f"{name} cannot be edited safely, because {reason}.", fix) from None
        if cleared(text) != text:
            lines = enumerate(self._text.split("\n"), 1)
            line = next((f"Line {n} of " for n, one in lines if cleared(one) != one), "")
            message = f"{line}{name} holds a secret, which specctl never prints."
            raise InputError(message, "Move it to a Secret or an `env_file`, then export again.")
        return text.replace("\n", self._line_end), [*deployment.remarks, *remarks]

    def _read(self, text: str) -> Reading:
        reading = Reading({})
        if read_deployment(text, self._given, reading) is not None:
            message = f"{self._given.name} is neither a Kubernetes manifest nor a Compose file."
            raise InputError(message, "For other files, run `specctl export` without --into.")
        require_launch(text, self._given, reading)
        return reading

    def _edited(self, deployment: Deployment) -> tuple[str, list[str]]:
        launch, parts, before = self._launch, split_documents(self._text), self._data(self._text)
        number, at = int(launch.place.at[0]), launch.place.at[1:]
        kind = KubernetesContainer if isinstance(at[-1], int) else ComposeService
        container = kind(YamlText(parts[number]), before[number], at)
        container.require_fit(deployment)
        editable = [(number, *path) for path in container.editable]

        values = {key: container.keys.get(key) for key in container.command_keys}
        command = Command(container.document, at, values, launch.place)
        wanted = wanted_arguments(deployment, launch)
        edits = edits_for(command.arguments, launch, wanted)
        for key in container.command_keys if edits.replaced or edits.added else ():
            container.prepare(key)
        command.edit(edits)
        env, remarks = _edit_variables(container, deployment, launch)
        if deployment.image != launch.place.image:
            container.document.set((*at, "image"), deployment.image)
        remarks += _edit_replicas(container, deployment, before)

        parts[number] = container.document.text
        text = "---".join(parts)
        self._require_server(text, deployment, wanted, env)
        if _without(editable, self._data(text)) != _without(editable, before):
            raise CannotEdit("other parts of it share these values through an anchor")
        return text, [*wanted.remarks, *remarks, *self._doubts(deployment)]

    def _require_server(
        self, text: str, deployment: Deployment, wanted: Arguments, env: dict[str, str]
    ) -> None:
        try:
            (launch,) = (
                o for o in self._read(text).launches if o.place.at == self._launch.place.at
            )
            got = parsed(launch.arguments, launch.place)
        except (InputError, ValueError):
            raise CannotEdit("it would not start one server after the edit") from None
        differing = [
            *(f"--{flag.replace('_', '-')}" for flag in _differing(got.flags, wanted.flags)),
            *_differing(launch.env, env),
            *["the model"] * (got.model != wanted.model),
            *["the image"] * (launch.place.image != deployment.image),
        ]
        if differing:
            source = "a variable, a --config file or its script"
            raise CannotEdit(f"{', '.join(differing)} would still come from {source}")

    def _data(self, text: str) -> dict[int, Any]:
        return {
            at: node.plain(as_typed=True)
            for at, node in documents_in(text, self._given.name).items()
        }

    def _doubts(self, deployment: Deployment) -> list[str]:
        launch, doubts = self._launch, list(self._unread)
        had, needs = (
            gpus_needed(parsed(launch.arguments, launch.place).flags),
            deployment.setting.gpus,
        )
        if had != needs:
            doubts.append(f"The server now uses {needs} GPUs, not {had}. Check what it is given.")
        if launch.changes:
            commands = ", ".join(f"`{command}`" for command in launch.changes)
            doubts.append(
                f"The container may change its engine by {commands}; the setting does not."
            )
        return doubts


def _edit_variables(
    container: Container, deployment: Deployment, launch: Launch
) -> tuple[dict[str, str], list[str]]:
    """Returns the variables that the server should then have, and remarks."""
    wanted, from_host, remarks = variables(deployment, allots_gpus=True)
    others = {n: value for n, value in launch.env.items() if n not in (*wanted, *from_host)}
    removed = [
        n for n in container.variable_places() if n in others and _CHOOSES_KERNELS.fullmatch(n)
    ]
    container.edit_variables({n: v for n, v in wanted.items() if launch.env.get(n) != v}, removed)
    tuning = inherited.for_deployment(others, same_engine=True)
    if kept := [name for name in tuning if inherited.is_counted(name) and name not in removed]:
        remarks.append(f"These are not part of the setting, but are kept: {', '.join(kept)}.")
    if removed:
        remarks.append(
            f"These are not part of the setting, so they are removed: {', '.join(removed)}."
        )
    if missing := [name for name in from_host if name not in launch.env]:
        remarks.append(f"Set {', '.join(missing)} yourself: the recipe takes it from the shell.")
    return {n: value for n, value in launch.env.items() if n not in removed} | wanted, remarks


def _edit_replicas(container: Container, deployment: Deployment, data: dict[int, Any]) -> list[str]:
    if deployment.replicas is None:
        return []
    objects = [one for one in data.values() if isinstance(one, dict)]
    is_scaled = any(one.get("kind") in _AUTOSCALERS for one in objects)
    if not (path := container.replicas_path()) or (is_scaled and not container.document.find(path)):
        return [f"The load needs {deployment.replicas} replicas, which this file does not count."]
    container.document.set(path, deployment.replicas)
    return []


def _differing(a: dict[str, Any], b: dict[str, Any]) -> list[str]:
    return [name for name in a | b if a.get(name) != b.get(name)]


def _without(paths: list[KeyPath], value: Any, at: KeyPath = ()) -> Any:
    """The data less those paths, and less the faults that stand for unusable values."""
    if not isinstance(value, dict | list):
        return None if isinstance(value, InputError) else value
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: _without(paths, v, (*at, k)) for k, v in entries if (*at, k) not in paths}
