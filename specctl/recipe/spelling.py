"""Bring a recipe as someone typed it to the one spelling that the model accepts."""

import re
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import unquote

from specctl.methods.catalog import method_named
from specctl.methods.flags import flag_name
from specctl.recipe.tree import Node, YamlError, parse, scalar

_KEY_ALIASES = {
    "num_speculative_tokens": "n",
    "datasets": "dataset",
    "speculative_config": "speculative",
    "environment": "env",
    "variants": "vary",
}
_TEXT_KEYS = {
    *("name", "description", "model", "draft", "method", "image", "engine", "hardware"),
    *("source", "column", "template", "sha256", "candidate"),
}
_HUB_URL = re.compile(
    r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/(?P<id>[^/?#]+/[^/?#]+)"
    r"(?:/(?:tree|blob|commit|resolve)/(?P<revision>[^/?#]+))?(?P<path>[^?#]*).*"
)


def key_name(key: str) -> str:
    name = key.strip().lower().replace("-", "_").replace(" ", "_")
    return _KEY_ALIASES.get(name, name)


def normalize(recipe: Node) -> None:
    """Rewrite the tree in place. Raises YamlError where two spellings name one key."""
    _section(recipe)
    for key, node in recipe.entries.items():
        if key == "dataset":
            _names(node)
            recipe.value[key] = Node([_dataset(item) for item in node.items], node.line)
        elif key in ("candidates", "expect", "load", "slo", "cost", "train", "vary"):
            for item in node.items:
                (_variant if key == "vary" else _section)(item)


def hub_id(reference: str) -> str:
    """`https://huggingface.co/OWNER/NAME/tree/REVISION` as `OWNER/NAME@REVISION`."""
    url = _HUB_URL.fullmatch(reference.strip())
    if not url:
        return reference.strip().removeprefix("hf://")
    revision = unquote(url["revision"] or "main")
    return url["id"] if revision == "main" else f"{url['id']}@{revision}"


def _draft_id(reference: str) -> str:
    """A draft may be a subfolder of its repository: `.../tree/main/eagle3`."""
    url = _HUB_URL.fullmatch(reference.strip())
    if not (url and url["revision"] and "/tree/" in reference):
        return hub_id(reference)
    repository, at, revision = hub_id(reference).partition("@")
    return f"{repository}{url['path'].rstrip('/')}{at}{revision}"


def _section(section: Node) -> None:
    _rename(section, key_name)
    for key, node in list(section.entries.items()):
        if node.value is None:  # A key with nothing after it is as good as left out.
            del section.value[key]
        elif key in _TEXT_KEYS and node.typed is not None:
            node.value = node.typed
        if key in _TEXT_REWRITES and isinstance(node.value, str):
            node.value = _TEXT_REWRITES[key](node.value)
        elif key in _REWRITES:
            _REWRITES[key](node)


def _rename(mapping: Node, name_of: Callable[[str], str]) -> None:
    entries, first = mapping.entries, dict[str, str]()
    for key, node in entries.items():
        if (earlier := first.setdefault(name_of(key), key)) != key:
            message = f"`{earlier}` (line {entries[earlier].line}) and `{key}` mean the same key."
            raise YamlError(message, "Keep one of them.", node.line, "duplicate-key")
    if first:
        mapping.value = {name: entries[key] for name, key in first.items()}


def _dataset(item: Node) -> Node:
    if not isinstance(item.value, dict | list):
        item = Node({"source": item}, item.line)
    _section(item)
    return item


def _variant(variant: Node) -> None:
    """Under a variant's `env`, null stays null: it takes a top-level variable away."""
    _rename(variant, key_name)
    for env in variant.along(("env",)):
        for node in env.entries.values():
            node.typed = None if node.value is None else node.typed
    _section(variant)


def _names(node: Node) -> None:
    """`gsm8k, math500` as a list. A file's name has a dot, so it is never split."""
    if isinstance(node.value, str) and re.fullmatch(r"[\w-]+(, *[\w-]+)+", node.value):
        node.value = [Node(name.strip(), node.line) for name in node.value.split(",")]


def _numbers(node: Node, ambiguous: str, fix: str) -> None:
    """`3, 7` as a list. What could also be one number is refused."""
    if not isinstance(node.value, str):
        return
    if re.fullmatch(ambiguous, node.value.strip()):
        message = f"`{node.value}` could be one number or two."
        raise YamlError(message, fix, node.line, "invalid-value")
    parts = re.split(r"[,;\s]+", node.value.strip("[] "))
    if len(parts) > 1:
        node.value = [Node(scalar(part), node.line) for part in parts if part]


def _counts(node: Node) -> None:
    _numbers(node, r".*\d,0\d\d.*", "Write 1024 with no comma, and a list as [1, 24].")


def _reals(node: Node) -> None:
    _numbers(node, r"\d+,\d+", "Write one number as 0.5, and two as [1, 2].")


def _template_arguments(arguments: Node) -> None:
    """To a chat template, the text "false" is true."""
    for node in (node for entry in arguments.items for node in entry.entries.values()):
        if isinstance(node.value, str) and node.value.lower() in ("true", "false"):
            node.value = scalar(node.value)


def _serve(serve: Node) -> None:
    for key, node in serve.entries.items():
        _unquote(node)
        if flag_name(key).startswith("no_") and isinstance(node.value, bool):
            node.value = not node.value
    _rename(serve, lambda key: flag_name(key).removeprefix("no_"))


def _speculative(speculative: Node) -> None:
    _unquote(speculative)
    _rename(speculative, lambda key: key.lower().replace("-", "_"))
    for node in speculative.entries.values():
        _unquote(node)


def _unquote(node: Node) -> None:
    """A quoted number, truth value or JSON object reaches vLLM as the same text either way."""
    if not isinstance(text := node.value, str):
        return
    if text.startswith('{"'):
        with suppress(YamlError):
            node.value = parse(text).on_line(node.line).value
    elif text.lower() in ("true", "false") or str(scalar(text)) == text:
        node.value = scalar(text)


def _env(env: Node) -> None:
    if isinstance(env.value, list) and all("=" in str(item.value) for item in env.value):
        pairs = [(str(item.value).split("=", 1), item.line) for item in env.value]
        env.value = {name: Node(value, line) for (name, value), line in pairs}
    for name, node in env.entries.items():
        if isinstance(node.value, bool) and name.startswith("VLLM_"):
            node.value = node.typed = str(int(node.value))  # vLLM reads most switches with int().
        elif node.typed is not None:
            node.value = node.typed
        if node.value == f"${name}":
            node.value = node.typed = f"${{{name}}}"


_TEXT_REWRITES: dict[str, Callable[[str], object]] = {
    "version": scalar,
    "model": hub_id,
    "draft": _draft_id,
    "method": method_named,
    "sha256": lambda text: text.lower().removeprefix("sha256:"),
}
_REWRITES: dict[str, Callable[[Node], None]] = {
    "n": _counts,
    "concurrency": _counts,
    "temperature": _reals,
    "rate": _reals,
    "waive": _names,
    "chat_template_kwargs": _template_arguments,
    "serve": _serve,
    "speculative": _speculative,
    "env": _env,
}
