"""A pasted shell command or script that starts vLLM. Nothing in it is run."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from specctl.common.errors import InputError
from specctl.recipe.importers.server import Server

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_PREFIXES = {"$", "export", "env", "sudo", "-E", "nohup", "exec", "time", "uv", "run"}
_PIECE = re.compile(
    r"""(?P<quoted>'[^']*'|"(?:\\.|[^"\\])*"|\\.)|(?P<comment>(?<!\S)\#[^\n]*)"""
    r"""|(?P<redirection>(?:(?<!\S)\d|&)?>>?(?:&\d|\s*[^\s;&|]+))|(?P<end>[;&|\n])""",
    re.DOTALL,
)
_VARIABLE = re.compile(r"\$(?:\{(\w+)(?::?-([^}]*))?\}|([A-Za-z_]\w*))")
_DOCKER_SWITCHES = re.compile(r"-[dit]+|-P|--(rm|privileged|init|detach|interactive|tty|read-only)")


def from_shell(text: str, folder: Path) -> Server | None:
    """The first command that starts vLLM, with the variables set before it."""
    exported: dict[str, str] = {}
    known: dict[str, str] = {}
    for words in _commands(text):
        own: dict[str, str] = {}
        is_export = words[0] == "export"
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if assigned := _ASSIGNMENT.fullmatch(words.pop(0)):
                own[assigned[1]] = _expand(assigned[2], known | own)
        words = [_expand(word, known) for word in words]
        if server := _server(words, exported | own, folder):
            return server
        if is_export or not words:
            known |= own
        if is_export:
            exported |= {name: known[name] for name in (*own, *words) if name in known}
    return None


def _commands(text: str) -> Iterator[list[str]]:
    def plain(piece: re.Match[str]) -> str:
        return piece["quoted"] or ("\0" if piece["end"] else " ")

    joined = re.sub(r"\\[ \t]*\r?\n", " ", text.replace("\u00a0", " "))
    joined = re.sub(r"(?m)^\s*```\w*$", "", joined)
    for command in _PIECE.sub(plain, joined).split("\0"):
        try:
            if words := shlex.split(command):
                yield words
        except ValueError as failure:
            raise InputError(
                f"the command cannot be read: {failure}", "Check its quotes."
            ) from None


def _expand(word: str, known: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda v: known.get(v[1] or v[3], v[0] if v[2] is None else v[2]), word)


def _server(words: list[str], env: dict[str, str], folder: Path) -> Server | None:
    program = Path(words[0]).name if words else ""
    if program in ("docker", "podman") and "run" in words[1:3]:
        return _container(words[words.index("run") + 1 :], env, folder)
    if program in ("bash", "sh") and len(words) > 2 and words[1] in ("-c", "-lc"):
        inner = from_shell(words[2], folder)
        if inner:
            inner.env = env | inner.env
        return inner
    server = Server(env=env)
    if program == "vllm" and words[1:2] == ["serve"]:
        server.engine = words[0] if "/" in words[0] else None
        server.take_arguments(words[2:], folder)
    elif program.startswith("python") and "vllm.entrypoints." in " ".join(words[1:4]):
        rest = words[words.index("-m") + 2 :] if "-m" in words else []
        server.take_arguments(rest[rest[:1] == ["serve"] :], folder)
    else:
        return None
    return server


def _container(words: list[str], host_env: dict[str, str], folder: Path) -> Server | None:
    options: list[tuple[str, str]] = []
    while words and words[0].startswith("-"):
        name, equals, value = words.pop(0).partition("=")
        if not (equals or _DOCKER_SWITCHES.fullmatch(name)) and words:
            value = words.pop(0)
        options.append((name, value))
    if not words:
        return None
    image, rest = words[0], words[1:]
    env = {}
    for name, equals, value in (v.partition("=") for o, v in options if o in ("-e", "--env")):
        env[name] = value if equals else host_env.get(name, f"${{{name}}}")
    entrypoint = [value for option, value in options if option == "--entrypoint" and value]
    # The official images' own entry point is `vllm serve`.
    server = _server([*entrypoint[-1:], *rest], env, folder) or _server(
        ["vllm", "serve", *rest], env, folder
    )
    assert server
    server.image, server.engine = image, None
    volumes = [value.split(":")[:2] for option, value in options if option in ("-v", "--volume")]
    _move_to_host(server, [volume for volume in volumes if len(volume) == 2])
    if others := sorted({name for name, _ in options} - {"-e", "--env", "--entrypoint"}):
        server.dropped.append(
            f"Docker's {', '.join(others)}: specctl sets devices and mounts itself"
        )
    return server


def _move_to_host(server: Server, volumes: list[list[str]]) -> None:
    """A model that the container saw through a volume is a folder on the host."""

    def on_host(path: object) -> object:
        for source, target in volumes:
            if isinstance(path, str) and f"{path}/".startswith(f"{target.rstrip('/')}/"):
                source = _expand(source.replace("$(pwd)", "."), {"HOME": "~", "PWD": "."})
                return source.rstrip("/") + path[len(target.rstrip("/")) :]
        return path

    server.model = server.model and str(on_host(server.model))
    if isinstance(config := server.flags.get("speculative_config"), dict) and "model" in config:
        config["model"] = on_host(config["model"])
    template = server.flags.get("chat_template")
    if (moved := on_host(template)) != template:
        # Under `serve`, an absolute path would be the engine's own.
        is_absolute = str(moved).startswith("/")
        server.flags["chat_template"] = f"./{os.path.relpath(str(moved))}" if is_absolute else moved
