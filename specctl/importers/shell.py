"""A pasted shell command or script that starts vLLM."""

import os
import re
from pathlib import Path

from specctl.common import paths
from specctl.importers.server import Server
from specctl.importers.words import UNSET, Script

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_ARRAY = re.compile(r"([A-Za-z_]\w*)(\+?)=\(")
_PREFIXES = {"$", "export", "local", "env", "sudo", "-E", "nohup", "exec", "time", "then", "do"}
_LAUNCHERS = {"uv", "uvx", "numactl", "taskset", "timeout", "nice", "srun", "docker", "podman"}
_SHELLS = ("bash", "sh", "zsh")
_DOCKER_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|privileged|init|detach|interactive|tty|read-only|publish-all|quiet|"
    r"no-healthcheck|oom-kill-disable|sig-proxy|replace)"
)
# What the shell would know, spelled as a recipe does.
_GIVEN = {"HOME": "~", "PWD": "."}


def from_shell(text: str, folder: Path, env: dict[str, str] | None = None) -> Server | None:
    """The first command that starts vLLM, with the variables set before it."""
    exported = dict(env or {})
    known: dict[str, str | list[str]] = {**_GIVEN, "@": [], "*": [], **exported}
    container = None
    script = Script(text, known)
    for words in script.commands(script.root):
        if array := _ARRAY.fullmatch(words[0]):
            before = known.get(array[1]) if array[2] else None
            known[array[1]] = [*(before if isinstance(before, list) else ()), *words[1:-1]]
            continue
        own: dict[str, str] = {}
        is_export = "export" in words[:2]
        while words and (words[0] in _PREFIXES or _ASSIGNMENT.fullmatch(words[0])):
            if assigned := _ASSIGNMENT.fullmatch(words.pop(0)):
                own[assigned[1]] = assigned[2]
        server = _server(words, exported | own, folder)
        if server and server.image and not (server.model or server.flags):
            container, exported = server, dict(server.env)  # A shell, for the commands that follow.
        elif server:
            if container and not server.image:
                server.image, server.engine = container.image, None
                server.dropped += container.dropped
            return server
        if is_export or not words:
            known |= own
            names = [*own, *words] if is_export else [name for name in own if name in exported]
            exported |= {name: v for name in names if isinstance(v := known.get(name), str)}
    return None


def _server(words: list[str], env: dict[str, str], folder: Path) -> Server | None:
    program = Path(words[0]).name if words else ""
    if program in ("docker", "podman") and "run" in words[1:3]:
        return _container(words[words.index("run") + 1 :], env, folder)
    if program in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        return from_shell(words[2], folder, env)
    if program in _LAUNCHERS:
        starts = (at for at, word in enumerate(words) if _starts_server(word, words[at + 1 :]))
        inner = _server(words[next(starts, len(words)) :], env, folder)
        if inner:
            inner.dropped.append(f"{program}: specctl starts the server itself")
        return inner
    if not (words and _starts_server(words[0], words[1:])):
        return None
    server = Server(env=env)
    if program == "vllm":
        server.engine = words[0] if "/" in words[0] and UNSET not in words[0] else None
        rest = words[1:]
    else:
        rest = words[words.index("-m") + 2 :]
    server.take_arguments(rest[1:] if rest[:1] == ["serve"] else rest, folder)
    return server


def _starts_server(program: str, rest: list[str]) -> bool:
    if Path(program).name == "vllm":
        return rest[:1] == ["serve"]
    return Path(program).name.startswith("python") and "-m vllm.entrypoints." in " ".join(rest[:4])


def _container(words: list[str], host_env: dict[str, str], folder: Path) -> Server | None:
    options = _docker_options(words)
    if not words:
        return None
    image, rest = words[0], words[1:]
    env = {}
    for name, equals, value in (v.partition("=") for o, v in options if o in ("-e", "--env")):
        env[name] = value if equals else host_env.get(name, UNSET + name)
    volumes = _volumes(options)
    rest = [
        _on_host(word, volumes) if flag == "--config" else word
        for flag, word in zip(["", *rest], rest, strict=False)
    ]
    command = [*[value for option, value in options if option == "--entrypoint" and value], *rest]
    server = _server(command, env, folder)
    if not server:
        server = Server(env=env)
        if command and Path(command[0]).name not in _SHELLS:
            server.take_arguments(rest, folder)  # The official images start `vllm serve`.
    server.image, server.engine = image, None
    _move_to_host(server, volumes)
    if others := sorted({name for name, _ in options} - {"-e", "--env", "--entrypoint"}):
        server.dropped.append(f"Docker's {', '.join(others)}: specctl runs the container itself")
    return server


def _docker_options(words: list[str]) -> list[tuple[str, str]]:
    """Takes them off the front of `words`."""
    options = []
    while words and words[0].startswith("-"):
        word = words.pop(0)
        name, equals, value = word.partition("=")
        if _DOCKER_SWITCHES.fullmatch(name):
            pass
        elif not word.startswith("--") and len(name) > 2:
            name, value = word[:2], word[2:]
        elif not equals and words:
            value = words.pop(0)
        options.append((name, value))
    return options


def _volumes(options: list[tuple[str, str]]) -> dict[str, str]:
    """The host's folders, by their place in the container, deepest first."""
    volumes = {}
    for option, value in options:
        source, _, target = value.partition(":")
        if option == "--mount":
            keys = dict(part.partition("=")[::2] for part in value.split(","))
            source = keys.get("source") or keys.get("src", "")
            target = keys.get("target") or keys.get("dst") or keys.get("destination", "")
        if option in ("-v", "--volume", "--mount") and target and paths.is_local(source):
            volumes[target.partition(":")[0].rstrip("/")] = source.rstrip("/")
    return dict(sorted(volumes.items(), reverse=True))


def _on_host(path: str, volumes: dict[str, str]) -> str:
    target = next((target for target in volumes if f"{path}/".startswith(f"{target}/")), None)
    return path if target is None else volumes[target] + path[len(target) :]


def _move_to_host(server: Server, volumes: dict[str, str]) -> None:
    """What the container saw through a volume is a path on the host."""
    flags = server.flags
    server.model = server.model and _on_host(server.model, volumes)
    config = flags.get("speculative_config")
    drafts = [
        (flags, key) for key in ("speculative_config.model", "spec_model", "speculative_model")
    ]
    for section, key in (*drafts, (config, "model")):
        if isinstance(section, dict) and isinstance(section.get(key), str):
            section[key] = _on_host(section[key], volumes)
    template = flags.get("chat_template")
    if isinstance(template, str) and (moved := _on_host(template, volumes)) != template:
        # Under `serve`, an absolute path would be the engine's own.
        flags["chat_template"] = f"./{os.path.relpath(moved)}" if moved[:1] == "/" else moved
