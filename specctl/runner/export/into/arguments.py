"""Which of a file's arguments change, so that its server is the chosen setting."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.importers.launch import Launch, Place
from specctl.importers.server import SPECULATION, Server, grouped
from specctl.importers.unknown import is_known, shown
from specctl.methods.flags import lookup, to_arguments
from specctl.render.exports import Deployment, ServerFile, server_flags
from specctl.runner.export.into.command import Edits
from specctl.runner.export.into.yaml_text import CannotEdit

# How the server is reached, secured, logged and loaded. None changes what it computes.
_OF_THE_SITE = re.compile(
    r"host|(\w+_)?port|uds|served_model_name|api_key|hf_token|https|ssl_\w+|enable_ssl_refresh|"
    r"root_path|middleware|allow(ed)?_\w+|(\w+_)?log(_\w+)?|otlp_\w+|h11_\w+|sse_\w+|\w+_docs|"
    r"enable_(request_id_headers|\w+_(details|metrics|tracking|usage|endpoint))|"
    r"download_dir|load_format|safetensors_load_strategy|model_loader_extra_config(\..*)?"
)
# Clients depend on these, so they stay even though the measurement ran without them.
_OF_THE_CLIENTS = re.compile(
    r"(\w+_)?(tools?|lora|loras|chat_template)([_.].*)?|reasoning_parser\w*|response_role"
)
_OF_SEVERAL_SERVERS = re.compile(
    r"nnodes|node_rank|headless|data_parallel_(address|\w*rank|size_local)|[ke][vc]_transfer_config.*"
)


@dataclass
class Arguments:
    """What a file's server should be started with."""

    model: str
    flags: dict[str, Any]  # as `parsed` gives them
    changed: dict[str, list[str]]  # the words for each flag that is new or has another value
    remarks: list[str]


def parsed(words: list[str], place: Place | None = None) -> Server:
    server = Server()
    server.take_arguments(words, place)
    return server


def wanted_arguments(deployment: Deployment, launch: Launch) -> Arguments:
    old, remarks = parsed(launch.arguments, launch.place), list[str]()
    if not old.model:
        raise CannotEdit("its command names no model")
    weights = _weights(deployment, old, launch.place, remarks)
    files = {f: _file(f, one, old, launch.place, remarks) for f, one in deployment.files.items()}
    model, flags = server_flags(deployment.setting, weights, files)
    flags.pop("served_model_name", None)  # The file's clients go on using the name that it has.
    if model != old.model:
        remarks.append(f"The model changes from {shown(old.model)} to {model}, under its old name.")
        flags |= {} if "served_model_name" in old.flags else {"served_model_name": old.model}
    new, changed = dict[str, Any](), {}
    for flag, value in flags.items():
        words = to_arguments({flag: value})
        meant = parsed([model, *words]).flags
        if flag in old.flags and isinstance(value, str) and value == _text_of(old, flag, launch):
            meant = {flag: old.flags[flag]}
        elif meant and any(old.flags.get(name) != meant[name] for name in meant):
            changed[flag] = words
        new |= meant
    others = [flag for flag in old.flags if flag not in new]
    for flag in filter(_OF_SEVERAL_SERVERS.fullmatch, others):
        raise CannotEdit(
            f"{_spelled([flag])} makes it one of several servers, and one was measured"
        )
    unmeasured = [f for f in others if _OF_THE_CLIENTS.fullmatch(f) and f not in flags]
    kept = [*filter(_OF_THE_SITE.fullmatch, others), *unmeasured]
    if removed := [f for f in others if f not in kept and not SPECULATION.search(f"--{f}")]:
        remarks.append(
            f"These flags are not part of the setting, so they are removed: {_spelled(removed)}. "
            "To keep them, add them under `serve` in the recipe, and apply it again."
        )
    if unmeasured:
        remarks.append(
            "These flags are not part of the setting, but are kept for clients: "
            f"{_spelled(unmeasured)}."
        )
    return Arguments(model, new | {flag: old.flags[flag] for flag in kept}, changed, remarks)


def edits_for(words: list[str], launch: Launch, wanted: Arguments) -> Edits:
    """`words` are the arguments as the file spells them. A flag keeps its place where it can."""
    edits, pending = Edits(), dict(wanted.changed)
    old_model = parsed(launch.arguments, launch.place).model
    for flag, places in _flags_in(words):
        first, last = words[places[0]], places[-1]
        name = first.partition("=")[0] if "=" in first else None
        if flag in (None, "model"):
            is_model = flag == "model" or first == old_model
            if is_model and wanted.model != old_model:
                edits.replaced[last] = f"{name}={wanted.model}" if flag and name else wanted.model
        elif flag in pending and len(pending[flag]) == 2 and (name or len(places) == 2):
            value = pending.pop(flag)[1]
            edits.replaced[last] = f"{name}={value}" if name else value
        elif flag in wanted.changed or flag not in (*wanted.flags, "config"):
            edits.replaced |= dict.fromkeys(places)
    edits.added = list(pending.values())
    return edits


def _flags_in(words: list[str]) -> Iterator[tuple[str | None, range]]:
    """Each flag, or None for a word of its own, with the places of its words."""
    at = 0
    for flag, values in grouped(words):
        if flag or values:
            while not words[at]:
                at += 1
            is_joined = bool(flag and re.match(r"[^=]*=|-O\d", words[at]))
            count = 1 if is_joined else bool(flag) + len(values)
            yield flag and flag.removeprefix("no_"), range(at, at + count)
            at += count


def _weights(deployment: Deployment, old: Server, place: Place, said: list[str]) -> dict[str, str]:
    """Where the container finds the weights that it does not fetch from the hub, by role."""
    local, found = deployment.local_weights, {}
    draft = lookup(old.flags, "speculative_config.model") or old.flags.get("spec_model")
    for role, stated in (("target", str(old.model)), ("draft", str(draft or ""))):
        is_own_copy = paths.is_local(stated) or "://" in stated or not is_known(stated)
        name = getattr(getattr(deployment.setting, role), "name", "").partition("@")[0]
        is_alike = role == "target" or PurePath(stated).name.lower() == PurePath(name).name.lower()
        if role in local and (mounted := _mounted(local[role], place)):
            found[role] = mounted
        elif is_own_copy and is_alike:
            found[role] = stated
            said.append(f"{shown(stated)} is kept. Check that it holds the weights of {name}.")
        elif role in local:
            raise InputError(
                f"The {role} is the local folder {name}, which the container does not have.",
                "Mount it, or copy it to a volume under the same name and put that path in the "
                "file's command. Or measure it by its name on the hub.",
            )
    return found


def _mounted(folder: str, place: Place) -> str | None:
    for inside, source in place.volumes.items():
        if source and is_known(source):
            outside = paths.absolute(source, Path())
            if Path(folder).is_relative_to(outside):
                return str(PurePath(inside, Path(folder).relative_to(outside)))
    return None


def _file(flag: str, file: ServerFile, old: Server, place: Place, said: list[str]) -> str:
    """The value that gives the container a file which the setting names."""
    stated = old.flags.get(flag)
    text = place.read(stated, anywhere=True) if isinstance(stated, str) else None
    if text is not None and file.text is not None and text == file.text.replace("\r\n", "\n"):
        return str(stated)
    if file.path and (mounted := _mounted(str(file.path), place)):
        return mounted
    if flag == "chat_template" and "{" in (file.text or ""):
        return str(file.text)  # vLLM takes the template itself too.
    if isinstance(stated, str) and text is None:
        said.append(f"{shown(stated)} is kept. Check that it is a copy of {file.spelling}.")
        return stated
    message = f"The setting needs the file {file.spelling}, which the container does not have."
    raise InputError(message, f"Mount a copy, and give its path to {_spelled([flag])} in the file.")


def _text_of(old: Server, flag: str, launch: Launch) -> str | None:
    """`import` writes a template that the file holds as the flag's value."""
    return launch.place.files.get(str(old.flags[flag]))


def _spelled(flags: list[str]) -> str:
    return ", ".join(f"--{flag.replace('_', '-')}" for flag in flags)
