"""Every `serve`, `env` and `speculative` of a recipe, wherever it stands."""

from collections.abc import Iterator
from typing import Any

from specctl.common.findings import KeyPath

_SECTIONS = ("serve", "env", "speculative")
_NOT_THE_RECIPES_KEYS = (*_SECTIONS, "chat_template_kwargs", "pins")


def sections(data: Any, at: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """`data` is a recipe as plain values. The last key of each path is the section's name."""
    if isinstance(data, dict):
        for key, value in data.items():
            if key in _SECTIONS and isinstance(value, dict):
                yield (*at, key), value
            elif key not in _NOT_THE_RECIPES_KEYS:
                yield from sections(value, (*at, key))
    elif isinstance(data, list):
        for index, item in enumerate(data):
            yield from sections(item, (*at, index))
