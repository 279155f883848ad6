"""Telling what kind of text this is, and finding its server."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specctl.common.errors import InputError
from specctl.importers.catalogue import from_catalogue
from specctl.importers.choosing import chosen_server, names_of
from specctl.importers.compose import read_compose
from specctl.importers.documents import as_typed, documents_in
from specctl.importers.kubernetes import read_manifests
from specctl.importers.launch import Place
from specctl.importers.reading import Reading
from specctl.importers.server import Server
from specctl.importers.shell import read_script
from specctl.importers.shell.syntax import Script
from specctl.importers.shell.tokens import Unclosed, tokens
from specctl.importers.unknown import MARKS
from specctl.methods.flags import flag_name
from specctl.methods.options import known

_STARTS_AS_YAML = re.compile(r"""(?:\s*(?:#.*|\{\{.*)\n)*+\s*(---|\{\s*"|["']?[\w.-]+["']?:\s)""")
_DEPLOYMENT = re.compile(r"""(?m)^(?:\{|\s*")?["']?(services|apiVersion|kind)["']?:\s""")
_HELM = re.compile(r"""\{\{[^}\n]*(\.(Values|Release|Chart)\b|\binclude ")""")
_BLOCK = re.compile(r"(?ms)^( *)``` ?(\w*)[^\n`]*\n(.*?)(?:^ *```|\Z)")
_SHELL_BLOCKS = ("", "sh", "bash", "shell", "zsh", "console", "text", "txt", "plaintext")
_SERVE = re.compile(r"vllm\W{1,6}serve\b|vllm\.entrypoints|vllm-openai")
_WHAT_IS_READ = (
    "Give a `vllm serve` or `docker run` line, a script, a Compose file, a Kubernetes manifest, "
    "a --config file, or a site recipe."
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
        raise InputError("this is not text", "Paste the command itself.")
    is_page = _BLOCK.search(text) and not _holds_fences(text, given)
    is_yaml = given.file and given.file.suffix in (".yaml", ".yml", ".json")
    try:
        if is_yaml or (_STARTS_AS_YAML.match(text) and not is_page and _is_yaml(text)):
            return _from_yaml(text, given)
        reading = _from_page(text, given) if is_page else _from_script(text, given)
    except Unclosed:
        raise InputError("a `${`, `$(` or quote is never closed", "Paste the command.") from None
    if not reading.launches:
        raise _nothing_found(text, reading, given)
    return chosen_server(reading, given.server)


def _holds_fences(text: str, given: Given) -> bool:
    """Whether it is a script or a manifest, with Markdown's fences in one of its values."""
    if text.startswith("#!") or re.match(r"(#.*\n|\s)*(apiVersion|kind|services):", text):
        return True
    with suppress(InputError, Unclosed):
        is_quoted = not any(token.text.startswith("```") for token in tokens(text))
        return is_quoted and bool(_from_script(text, given).launches)
    return False


def _is_yaml(text: str) -> bool:
    """As opposed to a command under a heading such as `Run:`."""
    return bool(
        _DEPLOYMENT.search(text) or not _SERVE.search(text) or re.search(r"(?m)^model:", text)
    )


def _from_yaml(text: str, given: Given) -> Server:
    reading = Reading(given.variables)
    data = _read_deployment(text, given, reading)
    if given.arguments:
        raise InputError(f"{given.name} takes no arguments", "Put options before the file's name.")
    if reading.launches:
        return chosen_server(reading, given.server)
    if data is None:
        fix = "Its command must be in the file, not in an image or an operator. Paste the command."
        unread = f": {reading.unread[0]} is not at hand" if reading.unread else ""
        raise InputError(f"no container in {given.name} is seen to start vLLM{unread}", fix)
    if "dataset" in data:
        raise InputError("this is a recipe already", "Use it as it is: `specctl validate FILE`.")
    if isinstance(data.get("model"), dict):
        return from_catalogue(data, given.hardware)
    flags = known("serve", None)
    foreign = [
        key for key in data if flag_name(key).removeprefix("no_").partition(".")[0] not in flags
    ]
    if 2 * len(foreign) > len(data) or any(_SERVE.search(str(data[key])) for key in foreign):
        message = f"{given.name} is not a --config file: vLLM has no flag {', '.join(foreign[:5])}"
        fix = "Paste the command that it starts, or the output of `helm template`."
        raise InputError(message, fix)
    server = Server()
    server.take_config(data)
    return server


def _read_deployment(text: str, given: Given, reading: Reading) -> dict[str, Any] | None:
    """Reads Compose files and manifests into `reading`. Any other YAML is returned."""
    if _HELM.search(re.sub(r"(?m)^\s*#.*", "", text)):
        fix = "Render it first: `helm template CHART | specctl import -`."
        raise InputError(f"{given.name} is a Helm template, whose values are elsewhere", fix)
    try:
        nodes = [n for n in documents_in(text, given.name) if isinstance(n.value, dict)]
    except InputError as failure:
        if re.search(r"(?m)(:|^\s*-?) *\{[{%]", text) and "plain text" in failure.message:
            raise InputError(f"{given.name} is a template", "Render it first.") from None
        raise
    documents = [as_typed(node) for node in nodes]
    manifests = [keys for keys in documents if {"kind", "spec", "containers"} & set(keys)]
    projects = [keys for keys in documents if "services" in keys and keys not in manifests]
    if projects[1:] or (nodes[1:] and not manifests):
        fix = "Keep one, or import the output of `docker compose config`."
        raise InputError(f"{given.name} holds {len(nodes)} YAML documents", fix)
    if not nodes:
        raise InputError(f"{given.name} is not a set of keys", _WHAT_IS_READ)
    read_manifests(manifests, given.host, reading)
    for project in projects:
        read_compose(project, given.file, given.host, reading)
    return None if manifests or projects else dict(nodes[0].plain())


def _from_script(text: str, given: Given, more: tuple[str, ...] = ()) -> Reading:
    if not re.search("['\"]", text):  # Beside plain quotes, curly ones are part of a value.
        text = re.sub("[\u201c\u201d]", '"', re.sub("[\u2018\u2019]", "'", text))
        text = re.sub(r"(?<=\s)[\u2013\u2014](?=[a-z])", "--", text)
    name = str(given.file or "sh")
    reading = read_script(text, [name, *given.arguments], given.variables, given.host)
    # What a script writes out, such as a job or a manifest, counts if it starts nothing itself.
    for document in (*more, *([] if reading.launches else reading.documents)):
        if _SERVE.search(document) and _DEPLOYMENT.search(document):
            _read_deployment(document, given, reading)
        elif _SERVE.search(document) and document.startswith("#!"):
            inner = _from_script(document, given)
            reading.launches += inner.launches
            reading.dropped += inner.dropped
            reading.assumed += inner.assumed
    return reading


def _from_page(text: str, given: Given) -> Reading:
    """The shell blocks of a Markdown page, as one script in which each line keeps its number."""
    script, others = "", []
    for block in _BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        if _DEPLOYMENT.search(code) and _STARTS_AS_YAML.match(code):
            others.append(code)
        elif block[2].lower() in _SHELL_BLOCKS and (_SERVE.search(code) or _parses(code)):
            script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + code
    return _from_script(script, given, tuple(others))


def _parses(code: str) -> bool:
    try:
        return bool(Script(code, ""))
    except InputError:
        return False


def _nothing_found(text: str, reading: Reading, given: Given) -> InputError:
    lines = enumerate(text.split("\n"), 1)
    named = [n for n, line in lines if _SERVE.search(line) and not line.lstrip().startswith("#")]
    call = "`specctl import NAME=VALUE FILE ARGUMENTS`"
    if named and reading.stop:
        without = names_of(set(reading.assumed))
        message = f"{given.name} stops on {reading.stop[0]} before it starts vLLM"
        return InputError(
            message + (f", without {without}" if without else ""), f"Give what it needs: {call}."
        )
    if named:
        message = f"line {named[0]} of {given.name} names vLLM, but is not seen to start a server"
        return InputError(
            message, f"Paste the command itself, or give the script's inputs: {call}."
        )
    if reading.unread and (given.file or len(text.split()) > 1):
        message = f"{given.name} starts no vLLM itself, and {reading.unread[0]} is not at hand"
        return InputError(message, "Import that file.")
    if given.file:
        return InputError(f"{given.name} holds no command that starts vLLM", _WHAT_IS_READ)
    return InputError(
        f"`{text[:80]}` is neither a file nor a command that starts vLLM", _WHAT_IS_READ
    )
