"""The differences between two nested mappings."""

import json
from collections.abc import Collection
from typing import Any

from specctl.common.model import Model


class Change(Model):
    path: str
    a: Any
    b: Any

    def __str__(self) -> str:
        return f"{self.path}: {shown(self.a)} -> {shown(self.b)}"


def shown(value: Any) -> str:
    if value is None:
        return "(none)"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def changes(a: Any, b: Any, skip: Collection[str] = (), path: str = "") -> list[Change]:
    """Items of a list that all have a `name` are matched by it, whatever their order."""
    a, b = _by_name(a), _by_name(b)
    if path in skip or a == b:
        return []
    if not (isinstance(a, dict) and isinstance(b, dict)):
        return [Change(path=path, a=a, b=b)]
    prefix = f"{path}." if path else ""
    return [
        change
        for key in {**a, **b}
        for change in changes(a.get(key), b.get(key), skip, f"{prefix}{key}")
    ]


def _by_name(value: Any) -> Any:
    if (
        value
        and isinstance(value, list)
        and all(isinstance(v, dict) and "name" in v for v in value)
    ):
        return {item["name"]: item for item in value}
    return value
