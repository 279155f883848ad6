"""One row of a registry's index."""

from typing import Any, TypedDict


class Entry(TypedDict):
    """A plain dictionary: thousands are read for one search."""

    registry: str
    name: str
    version: str | None  # None for a plain file, which is not published and can change
    path: str  # within the registry
    model: str
    description: str | None
    hardware: str | None
    drafts: list[dict[str, Any]]
    best: list[dict[str, Any]]  # each method's best figure, measured ones first
