"""Finding the servers in a text, in whichever format it is."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from specctl.common import limits
from specctl.common.errors import InputError
from specctl.importers import operators
from specctl.importers.catalogue import from_catalogue
from specctl.importers.choosing import WITH_INPUTS, chosen_server, names_of
from specctl.importers.compose import read_compose
from specctl.importers.documents import documents_in, require_sound
from specctl.importers.formats import code_blocks, format_of
from specctl.importers.kubernetes import read_manifests
from specctl.importers.launch import Place
from specctl.importers.reading import SERVES, Reading
from specctl.importers.server import Server
from specctl.importers.shell import read_script
from specctl.importers.shell.syntax import Script
from specctl.importers.shell.tokens import Unclosed, tokens
from specctl.importers.unknown import MARKS
from specctl.methods.flags import is_flag
from specctl.recipe.model import Recipe
from specctl.recipe.tree import unfenced

_DEPLOYMENT = re.compile(r"""(?m)^(?:\{|\s*")?["']?(services|apiVersion|kind)["']?:\s""")
_SHELL_BLOCKS = ("", "sh", "bash", "shell", "zsh", "console", "text", "txt", "plaintext")
_LAUNCHER_KEYS = ("env", "environment", "args", "command", "image", "container")
_WHAT_IS_READ = (
    "Give a `vllm serve` or `docker run` line, a script, a Compose file, a Kubernetes manifest, "
    "a --config file, or a model file of recipes.vllm.ai."
)


@dataclass(frozen=True)
class Given:
    """What the user has said beside the text."""

    file: Path | None
    variables: dict[str, str]
    arguments: list[str]
    hardware: str | None
    server: str | None

    @property
    def name(self) -> str:
        return str(self.file or "the text")

    @property
    def host(self) -> Place:
        return Place(self.file.parent if self.file else Path())


def server_in(text: str, given: Given) -> Server:
    if re.search(f"[\0{MARKS}\ud800-\udfff]", text):
        raise InputError(
            f"specctl cannot import {given.name}, because it is binary, not text.", _WHAT_IS_READ
        )
    form = format_of(text, given.file)
    limit = limits.RECIPE_BYTES if form == "shell" else limits.IMPORT_BYTES
    if len(text) > limit:
        message = (
            f"specctl cannot import {given.name}, because it is larger than the limit of "
            f"{limits.size(limit)}."
        )
        raise InputError(message, "Give only the part that starts vLLM.")
    try:
        if form == "yaml":
            return _from_yaml(unfenced(text), given)
        is_page = form == "markdown" and (given.file or not _only_quotes_fences(text, given))
        reading = _from_page(text, given) if is_page else _from_script(text, given)
    except Unclosed:
        raise InputError("A `${`, `$(` or quote is never closed.", "Close it.") from None
    if not reading.launches:
        raise _nothing_found(text, reading, given)
    return chosen_server(reading, given.server)


def _only_quotes_fences(text: str, given: Given) -> bool:
    """Whether a pasted text is a command after all, with Markdown in one of its values."""
    with suppress(InputError, Unclosed):
        is_quoted = not any(token.text.startswith(("```", "~~~")) for token in tokens(text))
        return is_quoted and bool(_from_script(text, given).launches)
    return False


def _from_yaml(text: str, given: Given) -> Server:
    reading = Reading(given.variables)
    data = read_deployment(text, given, reading)
    if given.arguments:
        raise InputError(
            f"Only a script can be given arguments, and {given.name} takes no arguments.",
            "Put options before the file's name.",
        )
    if data is None:
        require_launch(text, given, reading)
        return chosen_server(reading, given.server)
    if "dataset" in data and set(data) <= set(Recipe.model_fields):
        raise InputError(
            f"There is nothing to import, because {given.name} is a recipe already.",
            f"Run `specctl validate {given.file or 'FILE'}`.",
        )
    if isinstance(data.get("model"), dict) and "model_id" in data["model"]:
        return from_catalogue(data, given.hardware)
    _require_flags(data, given)
    server = Server()
    server.take_config(data)
    return server


def require_launch(text: str, given: Given, reading: Reading) -> None:
    """Raises the reason if no container of a Compose file or manifest was seen to start vLLM."""
    if reading.launches:
        return
    if reading.operated:
        raise operators.refusal(reading.operated[0])
    for failure in reading.failures:
        raise failure
    require_sound([node.plain() for node in documents_in(text, given.name).values()])
    unread = f", and {reading.unread[0]} cannot be read" if reading.unread else ""
    fix = (
        "If an image's entry point, a wrapper or an operator builds the command, paste the command "
        "of the running server, or import the YAML of its running pod."
    )
    raise InputError(f"No container in {given.name} starts vLLM itself{unread}.", fix)


def _require_flags(data: dict[str, Any], given: Given) -> None:
    """A few unknown keys may be a later vLLM's flags. More, or whole sections, are a launcher's."""

    def is_section(key: str) -> bool:
        is_nested = isinstance(data[key], dict) and any(map(is_flag, data[key]))
        return key in _LAUNCHER_KEYS or is_nested or bool(SERVES.search(str(data[key])))

    foreign = [key for key in data if not is_flag(key)]
    if 2 * len(foreign) > len(data) or any(map(is_section, foreign)):
        reason = f"vLLM has no flag {', '.join(foreign[:5])}"
    elif isinstance(data.get("model"), dict | list):
        reason = "its `model` is not one name"
    else:
        return
    fix = (
        "If another program builds a command from it, paste that command, or import the YAML of "
        "the running pod or the output of `helm template`."
    )
    raise InputError(
        f"specctl cannot import {given.name}, because it is not a --config file: {reason}.", fix
    )


def read_deployment(text: str, given: Given, reading: Reading) -> dict[str, Any] | None:
    """Reads Compose files and manifests into `reading`. Any other YAML is returned."""
    nodes = documents_in(text, given.name)
    documents = {
        at: node.plain(as_typed=True) for at, node in nodes.items() if isinstance(node.value, dict)
    }
    manifests = {at: d for at, d in documents.items() if {"kind", "spec", "containers"} & set(d)}
    projects = [at for at, keys in documents.items() if "services" in keys and at not in manifests]
    if projects[1:] or (len(documents) > 1 and not manifests):
        fix = "Keep one, or import the output of `docker compose config`."
        raise InputError(
            f"specctl cannot import {given.name}, because it holds {len(documents)} YAML "
            "documents.",
            fix,
        )
    if not nodes:
        raise InputError(
            f"There is nothing to import, because {given.name} is empty.", _WHAT_IS_READ
        )
    if not documents:
        require_sound([node.value for node in nodes.values()])
        raise InputError(
            f"specctl cannot import {given.name}, because it is not a YAML mapping.", _WHAT_IS_READ
        )
    read_manifests(manifests, given.host, reading)
    for at in projects:
        read_compose(documents[at], given.file, replace(given.host, at=(at,)), reading)
    return None if manifests or projects else dict(nodes[min(documents)].plain())


def _from_script(text: str, given: Given, more: tuple[str, ...] = ()) -> Reading:
    name = str(given.file or "sh")
    reading = read_script(text, [name, *given.arguments], given.variables, given.host)
    # What a script writes out, such as a job or a manifest, counts if it starts nothing itself.
    for document in (*more, *([] if reading.launches else reading.documents)):
        if _DEPLOYMENT.search(document) and SERVES.search(document):
            read_deployment(document, given, reading)
        elif SERVES.search(document) and document.startswith("#!"):
            inner = _from_script(document, given)
            reading.launches += inner.launches
            reading.notes += inner.notes
            reading.assumed += inner.assumed
    return reading


def _from_page(text: str, given: Given) -> Reading:
    """The shell blocks of a Markdown page, as one script in which each line keeps its number."""
    script, others = "", []
    for language, lines_before, code in code_blocks(text):
        if _DEPLOYMENT.search(code) and (
            language in ("yaml", "yml", "json") or _DEPLOYMENT.match(code)
        ):
            others.append(code)
        elif language in _SHELL_BLOCKS and (SERVES.search(code) or _parses(code)):
            script += "\n" * (lines_before - script.count("\n")) + code
    return _from_script(script, given, tuple(others))


def _parses(code: str) -> bool:
    try:
        return bool(Script(code, ""))
    except InputError:
        return False


def _nothing_found(text: str, reading: Reading, given: Given) -> InputError:
    if reading.operated:
        return operators.refusal(reading.operated[0])
    lines = enumerate(text.split("\n"), 1)
    named = [n for n, line in lines if SERVES.search(line) and not line.lstrip().startswith("#")]
    if named and reading.stop:
        without = names_of(set(reading.assumed))
        message = (
            f"There is nothing to import, because {given.name} stops on {reading.stop[0]} before "
            "it starts vLLM"
        )
        message += f", when it is run without {without}." if without else "."
        return InputError(message, f"Give what it needs, as in {WITH_INPUTS}.")
    if named:
        message = f"Line {named[0]} of {given.name} names vLLM, but specctl finds no server there."
        return InputError(message, f"Paste the command, or give its inputs: {WITH_INPUTS}.")
    if reading.unread and (given.file or len(text.split()) > 1):
        message = (
            f"There is nothing to import, because {given.name} does not start vLLM itself, and "
            f"{reading.unread[0]} cannot be read."
        )
        return InputError(message, "Import that file.")
    if given.file:
        return InputError(
            f"There is nothing to import, because {given.name} holds no command that starts vLLM.",
            _WHAT_IS_READ,
        )
    message = f"`{text[:80]}` is neither a file nor a command that starts vLLM."
    return InputError(message, _WHAT_IS_READ)
