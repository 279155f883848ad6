"""Taking secrets out of a recipe as it is read, so that nothing made from it can hold one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from specctl.common import secrets
from specctl.common.findings import Finding, KeyPath, error, warning
from specctl.common.secret_names import names_a_secret
from specctl.recipe.sections import sections
from specctl.recipe.tree import Node

_PROSE = ("description", "expect")
_LOGIN = re.compile(r"(\s*\w+://)?(.*)@(.*)", re.DOTALL)  # A password may hold any character.


def take_secrets(root: Node, held: dict[str, str]) -> list[Finding]:
    """A variable keeps a placeholder, and its value goes to `held`. A flag is dropped. Anywhere
    else it is masked, which is an error unless the key is only for people to read."""
    owned = [(at, root.along(at)[-1].value) for at, _ in sections(root.plain())]
    for at, mapping in owned:  # First, so that a copy under an innocent name is known too.
        for name, node in mapping.items():
            if node.value != placeholder(name):
                holds_secret(name.upper() if at[-1] == "env" else name, node.plain())
    findings = list(_hold_logins(root, held))
    for at, mapping in owned:
        if at[-1] == "env":
            findings += _hold_variables(mapping, held)
        elif at[-1] == "serve":
            findings += _drop_flags(mapping)
    return [*findings, *_mask(root, ())]


def holds_secret(name: str, value: Any) -> bool:
    """Also has the secret masked from now on."""
    if isinstance(value, dict):
        return sum(holds_secret(key, inner) for key, inner in value.items()) > 0
    if isinstance(value, list):
        return sum(holds_secret(name, item) for item in value) > 0
    found = secrets.is_secret(name, value) and value != secrets.MASK
    if found:
        secrets.remember(str(value))
    return found


def placeholder(variable: str) -> str:
    """The value under `env` that stands for the host's own variable of that name."""
    return f"${{{variable}}}"


def login_key(server: str) -> str:
    """Where `user:password` of a server's URL is held."""
    return f"login of {server}"


def _hold_logins(root: Node, held: dict[str, str]) -> Iterator[Finding]:
    for servers in root.along(("servers",)):
        for name, node in servers.entries.items():
            if not (isinstance(node.value, str) and (url := _LOGIN.fullmatch(node.value))):
                continue
            node.value = node.typed = f"{url[1] or ''}{url[3]}"
            held[login_key(name)] = unquote(url[2])
            for login in (url[2], unquote(url[2])):
                secrets.remember(login.partition(":")[2] or login)
            message = (
                f"The URL of `{name}` has a login, which is sent to the server but not stored."
            )
            fix = f"To use the lock or repeat the run, give it again: `--set servers.{name}=URL`."
            yield warning("secret-in-recipe", message, fix, line=node.line)


def _hold_variables(env: dict[str, Node], held: dict[str, str]) -> Iterator[Finding]:
    for name, node in env.items():
        value = node.plain()
        if value == placeholder(name) or not holds_secret(name.upper(), value):
            continue
        node.value = placeholder(name)
        fix = f"Write `{name}: {placeholder(name)}` and export it in your shell."
        if held.setdefault(name, str(value)) == str(value):
            message = f"`{name}` holds a secret, which is not stored."
            yield warning("secret-in-recipe", message, fix, line=node.line)
        else:
            message = f"`{name}` is set to two different secrets, but a run can use only one."
            yield error("secret-in-recipe", message, fix, line=node.line)


def _drop_flags(serve: dict[str, Node]) -> Iterator[Finding]:
    for name, node in list(serve.items()):
        if holds_secret(name, node.plain()):
            del serve[name]
            fix = "Remove it. It is not needed, because the server listens on a private socket."
            if name != "api_key":
                fix = "The whole flag is left out. Remove it, and pass the secret under `env`."
            message = f"`{name}` holds a secret, which is not stored."
            yield warning("secret-in-recipe", message, fix, line=node.line, dropped_flag=name)


def _mask(node: Node, at: KeyPath) -> Iterator[Finding]:
    if isinstance(node.value, list):
        for index, item in enumerate(node.value):
            yield from _mask(item, (*at, index))
    elif isinstance(node.value, dict):
        for key, child in list(node.value.items()):
            if (safe := secrets.cleared(key)) != key:
                node.value[safe] = node.value.pop(key)
                yield _masked((*at, safe), child.line, key)
            yield from _mask(child, (*at, safe))
    elif isinstance(text := node.value, str) and text != secrets.MASK:
        name = next((key for key in reversed(at) if isinstance(key, str)), "")
        is_plain = "pins" in at or at[0] == "servers" or text == placeholder(name)
        if not is_plain and names_a_secret(name, text):
            secrets.remember(text)
            node.value = secrets.MASK
        else:
            node.value = secrets.redact(text) if at[0] == "description" else secrets.cleared(text)
        if node.value != text:
            yield _masked(at, node.line, text)


def _masked(at: KeyPath, line: int | None, text: str) -> Finding:
    key = ".".join(map(str, at))
    if at[0] in _PROSE:
        message = f"`{key}` holds a secret, which is masked wherever the recipe is stored."
        return warning("secret-in-recipe", message, "Remove it.", line=line)
    fix = "Remove it. Pass secrets to the server under `env`."
    if names := secrets.variables_in(text):
        fix += f" It is the value of {names[0]} in this shell. If that is not a secret, unset it."
    message = f"`{key}` holds a secret, and this key is stored and shared."
    return error("secret-in-recipe", message, fix, line=line)
