"""Which cell of a row holds the prompt, or the whole request."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from specctl.datasets.reading import BadData

# Columns of an earlier rank win; two of one rank are a choice for the user.
CONVERSATIONS = ("messages", "conversations", "conversation")
_RANKS = (
    CONVERSATIONS,
    ("prompt", "prompts", "question", "questions", "problem", "instruction", "query", "turns"),
    ("text", "input", "content", "message"),
    ("body",),
)
PROMPT_COLUMNS = tuple(name for rank in _RANKS for name in rank)
ASKED_COLUMNS = (*_RANKS[0], *_RANKS[1], "input")  # Beside these, a `role` is no message's.
WRAPPERS = (
    *("request", "request body", "requestbody", "request json", "request payload", "req", "body"),
    *("proxy server request", "payload", "kwargs", "params", "json", "data", "input", "inputs"),
)
_ASKING = ("messages", "input", "prompt")  # in a request's body
_DEEPEST_WRAPPER = 4
_NUMBERS = re.compile(r"[\d\s.,:;+\-\[\]/eETZ]*")


def column_key(name: str) -> str:
    return _known_key(name) if len(name) < 100 else _known_key.__wrapped__(name)


@lru_cache(maxsize=1024)
def _known_key(name: str) -> str:
    return " ".join(name.lstrip("\ufeff").replace("_", " ").lower().split())


def choose_column(row: Mapping[str, Any], asked: str | None) -> str:
    if asked in row:
        return str(asked)
    for rank in ((column_key(asked),),) if asked else _RANKS:
        matches = [name for name in row if column_key(name) in rank]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise unclear_column(list(row), asked)
    if asked and cell(row, asked) is not None:
        return asked
    if len(row) == 1 and not asked:
        return next(iter(row))
    raise unclear_column(list(row), asked, row.values())


def request_column(row: Mapping[str, Any]) -> str | None:
    """The column that holds a request to an API, as opposed to a bare prompt."""
    for name, value in row.items():
        if column_key(name) == "messages" and value:
            return name
    for name, value in row.items():
        if column_key(name) in WRAPPERS and unwrap(value):
            return name
    is_request = "model" in row or isinstance(row.get("text"), dict)
    return "input" if is_request and _columns_but_text(row) == ["input"] else None


def _columns_but_text(row: Mapping[str, Any]) -> list[str]:
    """In the Responses API, `text` holds the format of the answer."""
    names = [name for name in row if column_key(name) in PROMPT_COLUMNS]
    return [name for name in names if not (name == "text" and isinstance(row[name], dict))]


def unwrap(value: Any, depth: int = 0) -> tuple[dict[str, Any], str] | None:
    """The body of the request that a gateway has wrapped, and its key for the prompt."""
    value = decoded(value)
    if not isinstance(value, dict) or depth > _DEEPEST_WRAPPER:
        return None
    for name in () if value.get("messages") else value:
        if column_key(name) in WRAPPERS and (inner := unwrap(value[name], depth + 1)):
            return inner
    keys = [key for key in _ASKING if key in value]
    return (value, next((key for key in keys if value[key]), keys[0])) if keys else None


def decoded(value: Any) -> Any:
    """A table's cell, and many a log, can hold a list or an object only as text."""
    if isinstance(value, str) and re.match(r"\s*[\[{]", value):
        with suppress(ValueError, RecursionError):
            return json.loads(value, strict=False)
    return value


def cell(row: Any, column: str) -> Any:
    """Whatever the case of its name. `a.b` is `b` inside `a`."""
    if not isinstance(row, Mapping):
        return None
    if column in row:
        return row[column]
    key = column_key(column)
    for name in row:
        if column_key(name) == key:
            return row[name]
    outer, dot, inner = column.partition(".")
    return cell(decoded(cell(row, outer)), inner) if dot else None


def is_blank(value: Any) -> bool:
    is_nan = isinstance(value, float) and value != value  # how pandas writes an empty cell
    return is_nan or value in (None, [], {}) or (isinstance(value, str) and not value.strip())


def unclear_column(names: Sequence[str], asked: str | None, values: Iterable[Any] = ()) -> BadData:
    if not asked and (values := list(values)) and all(_NUMBERS.fullmatch(str(v)) for v in values):
        problem = f"it holds no text, only numbers ({listed(names)})"
        return BadData(problem, "Acceptance depends on the text: export the prompts themselves.")
    problem = f"it has no column `{asked}`" if asked else "it is unclear which column is the prompt"
    fix = f"Its columns are {listed(names)}. Write `dataset: {{source: FILE, column: NAME}}`."
    return BadData(problem, fix, "dataset-column")


def listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name.strip()[:40]}`" for name in names[:30])
