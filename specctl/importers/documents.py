"""The documents of a YAML file, with each scalar as it was typed."""

import re
from collections.abc import Iterator
from typing import Any

from specctl.common.errors import InputError
from specctl.recipe import tree


def documents_in(text: str, name: str) -> list[tree.Node]:
    documents, lines = [], 0
    for part in re.split(r"(?m)^---(?=\s|\Z)", text):
        try:
            documents.append(tree.parse(part))
        except tree.YamlError as failure:
            where = f"{name}:{lines + failure.line}" if failure.line else name
            raise InputError(f"{where}: {failure.message}", failure.fix) from None
        lines += part.count("\n")
    return [document for document in documents if document.value is not None]


def as_typed(node: tree.Node) -> Any:
    """Arguments and variables are text: `yes` is no truth value here, and `1_0` no number."""
    if isinstance(node.value, dict):
        return {key: as_typed(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [as_typed(child) for child in node.value]
    return None if node.value is None else node.typed or node.value


def mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value or {}, dict):
        raise InputError(f"{what} is not a set of keys", "Check its indentation.")
    return value or {}


def mappings(value: Any, what: str) -> Iterator[dict[str, Any]]:
    return (mapping(item, f"an item of {what}") for item in listed(value, what))


def listed(value: Any, what: str) -> list[Any]:
    if not isinstance(value or [], list):
        raise InputError(f"{what} is not a list", "Start each item with `- `.")
    return value or []


def texts(value: Any, what: str) -> list[str]:
    return [text(item, f"an item of {what}") for item in listed(value, what)]


def text(value: Any, what: str) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{what} is not text", "Put it in quotes.")
    return value or ""
