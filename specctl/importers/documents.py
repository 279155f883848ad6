"""The documents of a YAML file, with each scalar as it was typed."""

import re
from collections.abc import Iterator
from typing import Any

from specctl.common.errors import InputError
from specctl.recipe import tree

_HELM = re.compile(r"""(?m)^(?!\s*#).*\{\{[^}\n]*(\.(Values|Release|Chart)\b|\binclude ")""")
_SCHEMA = re.compile(r"(?m)^kind: *CustomResourceDefinition")  # large, deep, and of no use here


def split_documents(text: str) -> list[str]:
    """Joined with `---`, they are the text again."""
    return re.split(r"(?m)^---(?=\s|\Z)", text)


def documents_in(text: str, name: str) -> dict[int, tree.Node]:
    """Those that are not empty, by their place in `split_documents`.

    A faulty value, such as that of a repeated key, is an InputError in the tree. It is raised only
    if it is read, so a file is not refused for a part that specctl does not use.
    """

    def explained(failure: tree.YamlError) -> InputError:
        line = text.split("\n")[failure.line - 1] if failure.line else ""
        if _HELM.search(text) and "{{" in line:
            return _helm_template(name)
        if re.search(r"(: |^|[-\[,]) *\{[{%]", line):
            return InputError(
                f"specctl cannot import {name}, because it is a template (line {failure.line}).",
                "Render it first.",
            )
        where = f"{name}:{failure.line}" if failure.line else name
        return InputError(f"{where}: {failure.message}", failure.fix)

    documents, lines = {}, 0
    for number, part in enumerate(split_documents(text)):
        if _HELM.search(part) and re.search(r"\b(containers|services):", part):
            raise _helm_template(name)
        try:
            documents[number] = tree.parse("" if _SCHEMA.search(part) else part, explained, lines)
        except tree.YamlError as failure:
            raise (_helm_template(name) if _HELM.search(part) else explained(failure)) from None
        lines += part.count("\n")
    return {number: node for number, node in documents.items() if node.value is not None}


def _helm_template(name: str) -> InputError:
    fix = "Render it first: `helm template CHART | specctl import -`."
    return InputError(
        f"specctl cannot import {name}, because it is a Helm template and does not hold its "
        "values.",
        fix,
    )


def require_sound(value: Any) -> None:
    """Raises the first fault anywhere in a value."""
    _require_not_faulty(value)
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            require_sound(inner)


def _require_not_faulty(value: Any) -> None:
    if isinstance(value, InputError):
        raise value


def mapping(value: Any, what: str) -> dict[str, Any]:
    _require_not_faulty(value)
    if not isinstance(value or {}, dict):
        raise InputError(f"In this file, {what} is not a YAML mapping.", "Check its indentation.")
    return value or {}


def mappings(value: Any, what: str) -> Iterator[dict[str, Any]]:
    return (mapping(item, f"an item of {what}") for item in listed(value, what))


def listed(value: Any, what: str) -> list[Any]:
    _require_not_faulty(value)
    if not isinstance(value or [], list):
        raise InputError(f"In this file, {what} is not a list.", "Start each item with `- `.")
    return value or []


def texts(value: Any, what: str) -> list[str]:
    return [text(item, f"an item of {what}") for item in listed(value, what)]


def text(value: Any, what: str) -> str:
    _require_not_faulty(value)
    if isinstance(value, dict | list):
        raise InputError(f"In this file, {what} is not text.", "Put it in quotes.")
    return value or ""
