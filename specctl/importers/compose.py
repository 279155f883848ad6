"""The services of a Compose file, by the rules of the Compose Specification."""

import io
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from dotenv.parser import parse_stream

from specctl.common.errors import InputError
from specctl.importers import docker
from specctl.importers.documents import documents_in, listed, mapping, text, texts
from specctl.importers.launch import Place, joined_path
from specctl.importers.notes import container_options, missing_env_file
from specctl.importers.reading import STEP, Reading
from specctl.importers.shell import read_command
from specctl.importers.unknown import shown, unset, without_unset

_READ = {"image", "command", "entrypoint", "environment", "env_file", "extends", "working_dir"}
_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(:?[-+?]|(?=\})))")
_OVERRIDES = ("compose.override", "docker-compose.override")
_MERGE = "Use the output of `docker compose config` instead."


def read_compose(data: dict[str, Any], file: Path | None, host: Place, reading: Reading) -> None:
    host = replace(host, folder=joined_path(".", os.path.relpath(host.beside)), beside=Path())
    project = _Project(host, reading)
    services = mapping(data.get("services"), "`services`")
    for name in services:
        seen = len(reading.assumed), len(reading.launches)
        with reading.container(services[name]):
            service = project.extended(services, name)
            project.start(name, service, mapping(data.get("configs"), "`configs`"))
        if len(reading.launches) == seen[1]:
            del reading.assumed[seen[0] :]
    if data.get("include"):
        reading.notes.append(f"specctl does not read the files under `include`. {_MERGE}")
    if file and file.stem in ("compose", "docker-compose"):
        names = [f"{stem}.{suffix}" for stem in _OVERRIDES for suffix in ("yaml", "yml")]
        for name in filter(lambda name: file.with_name(name).is_file(), names):
            reading.notes.append(f"specctl does not read {name}, which Compose would add. {_MERGE}")


class _Project:
    def __init__(self, host: Place, reading: Reading) -> None:
        self._host, self._reading = host, reading
        self._variables = {"HOME": "~", "PWD": ".", **reading.given}
        self._variables = (self._env_file(".env") or {}) | self._variables

    def extended(self, services: dict[str, Any], name: str, folder: str = ".") -> dict[str, Any]:
        """A service, laid over the one that it extends."""
        self._reading.spend(STEP)
        if name not in services:
            raise InputError(f"There is no service `{name}` to extend.", "Check `extends`.")
        service = dict(mapping(services[name], f"the service {name}"))
        service["environment"] = _environment(service.get("environment"))
        for key in ("env_file", "volumes"):  # Their paths start from their own file's folder.
            items = [service[key]] if isinstance(service.get(key), str) else service.get(key)
            service[key] = [(folder, item) for item in listed(items, f"`{key}`")]
        if not (extends := service.get("extends")):
            return service
        keys = {"service": extends} if isinstance(extends, str) else mapping(extends, "`extends`")
        if keys.get("file"):
            path = joined_path(folder, self._filled(keys["file"]))
            if (source := self._host.read(path, anywhere=True)) is None:
                raise InputError(
                    f"The service {name} extends {shown(path)}, which is not here.", _MERGE
                )
            other = [
                mapping(node.plain(as_typed=True), path)
                for node in documents_in(source, path).values()
            ]
            services = mapping(other[0].get("services") if other else None, "`services`")
            folder = os.path.dirname(path)  # noqa: PTH120
        base = self.extended(services, text(keys.get("service"), "`extends`"), folder)
        joined = {key: base[key] + service[key] for key in ("env_file", "volumes")}
        return (
            base | service | joined | {"environment": base["environment"] | service["environment"]}
        )

    def start(self, name: str, service: dict[str, Any], configs: dict[str, Any]) -> None:
        env, notes = self._service_variables(service)
        notes += container_options("Compose's", filter(service.get, service), _READ)
        if "build" in service:
            notes.append("specctl does not read the Dockerfile. Build it, and name it as `image`.")
        place = replace(
            self._host,
            name=name,
            at=(*self._host.at, "services", name),
            is_container=True,
            image=self._filled(service.get("image")) or None,
            folder=self._filled(service.get("working_dir")) or ".",
            volumes=dict(self._volume(*volume) for volume in service["volumes"]),
            notes=tuple(notes),
        )
        for use in listed(service.get("configs"), "`configs`"):
            keys = {"source": use} if isinstance(use, str) else mapping(use, "a config")
            config = mapping(configs.get(text(keys.get("source"), "`source`")), "a config")
            target = self._filled(keys.get("target")) or f"/{keys.get('source')}"
            if "content" in config:
                place = replace(
                    place, files={**place.files, target: self._filled(config["content"])}
                )
            elif "file" in config:
                place.volumes[target] = joined_path(self._host.folder, self._filled(config["file"]))
        entrypoint, arguments = (
            self._words(service, key, name) for key in ("entrypoint", "command")
        )
        command, place = docker.command_of(entrypoint, arguments or [], place)
        read_command(command, env, place, self._reading)

    def _service_variables(self, service: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
        env: dict[str, str] = {}
        notes = []
        for folder, item in service["env_file"]:
            path = self._filled(item.get("path") if isinstance(item, dict) else item)
            found = self._env_file(joined_path(folder, path))
            env |= found or {}
            if found is None:
                notes.append(missing_env_file(path))
        for key, value in service["environment"].items():
            name = self._filled(key)
            own = self._variables.get(name, env.get(name, unset(name)))
            env[name] = own if value is None else self._filled(value)
        return env, notes

    def _words(self, service: dict[str, Any], key: str, name: str) -> list[str] | None:
        if service.get(key) is None:
            return None
        if not isinstance(service[key], str):
            return [self._filled(word) for word in texts(service[key], f"the {key} of {name}")]
        try:
            words = shlex.split(self._filled(service[key]))
        except ValueError:
            fix = "Check its quotes, or write it as a list."
            raise InputError(f"A quote in the {key} of {name} is never closed.", fix) from None
        # A `\` at the end of a line leaves white space before the next word.
        return [word.lstrip() for word in words if word.strip() or not word]

    def _volume(self, folder: str, volume: Any) -> tuple[str, str]:
        if isinstance(volume, dict):
            source, target = (self._filled(volume.get(key)) for key in ("source", "target"))
            source = joined_path(".", source) if volume.get("type") == "bind" else source
        else:
            source, target, *_ = *self._filled(volume).split(":"), ""
        path = docker.host_path(source, joined_path(self._host.folder, folder))
        return (target or source).rstrip("/"), path if target else ""

    def _env_file(self, path: str) -> dict[str, str] | None:
        if (source := self._host.read(path, anywhere=True)) is None:
            return None
        found: dict[str, str] = {}
        for line in parse_stream(io.StringIO(source)):
            if line.error:
                where = f"line {line.original.line} of {shown(path)}"
                self._reading.notes.append(f"specctl skips {where}, because it is not NAME=VALUE.")
            elif line.key and line.value is None:
                found[line.key] = self._variables.get(line.key, unset(line.key))
            elif line.key:
                is_literal = re.search(r"^[^=]*=\s*'", line.original.string)
                found[line.key] = str(line.value) if is_literal else self._filled(line.value, found)
        return found

    def _filled(self, value: Any, more: dict[str, str] | None = None) -> str:
        """With its variables put in."""
        rest, done = text(value, "a value of the service"), ""
        while found := _VARIABLE.search(rest):
            done, rest = done + rest[: found.start()], rest[found.end() :]
            name, sign, other = found[2] or found[3], found[4] or "", ""
            if found[3]:
                other, rest = _up_to_brace(rest, name)
            given = self._variables.get(name, (more or {}).get(name))
            is_set = given is not None and bool(without_unset(given) or ":" not in sign)
            if given is None and sign[-1:] in ("-", "+"):
                self._reading.assumed.append(name)
            if sign[-1:] == ("+" if is_set else "-"):
                done += self._filled(other, more)
            elif sign[-1:] != "+":
                done += found[1] or (unset(name) if given is None else given)
            self._reading.spend(len(done) // 100 + len(given or ""))
        return done + rest


def _up_to_brace(rest: str, name: str) -> tuple[str, str]:
    depth = 1
    for brace in re.finditer("[{}]", rest):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return rest[: brace.start()], rest[brace.end() :]
    raise InputError(f"`${{{name}` is never closed.", "Add its `}`.")


def _environment(value: Any) -> dict[str, Any]:
    if not isinstance(value, list):
        return mapping(value, "`environment`")
    pairs = (item.partition("=") for item in texts(value, "`environment`"))
    return {name: own if equals else None for name, equals, own in pairs}
