"""Marks that stand in a text for what only running it would tell.

A mark is one run of plain characters, so it survives splitting, quoting and being parsed again.
"""

import re

from specctl.common import secrets

# Unicode keeps these three for a program's own use.
_UNSET, _UNKNOWN, _END = MARKS = "\ufdd0\ufdd1\ufdd2"
# The second form is what is left of one that was cut in two.
_MARK = re.compile(f"[{_UNSET}{_UNKNOWN}]((?:[0-9a-f]{{2}})*){_END}|[{MARKS}]")
_LONGEST = 100


def unset(name: str) -> str:
    """A variable that the text does not set. To a condition, it is empty."""
    return _mark(_UNSET, f"${name}")


def unknown(description: str) -> str:
    """A value that could be anything, such as a command's output."""
    line = (
        " ".join(secrets.redact(described(description)).split()) if description[_LONGEST:] else ""
    )
    return _mark(_UNKNOWN, f"{line[:_LONGEST]}..." if line else described(description))


def in_doubt(description: str) -> str:
    """The same, but never cut short, as it lists flags."""
    return _mark(_UNKNOWN, description)


def is_known(text: str) -> bool:
    return not _MARK.search(text)


def is_mark(text: str) -> bool:
    return bool(text) and not _MARK.sub("", text)


def without_unset(text: str) -> str:
    """The text as a shell with an empty environment would have it."""
    return re.sub(f"{_UNSET}[0-9a-f]*{_END}", "", text)


def unset_names(text: str) -> list[str]:
    return [described(mark[0])[1:] for mark in _MARK.finditer(text) if mark[0][0] == _UNSET]


def without_marks(text: str) -> str:
    return _MARK.sub("", text)


def first_unknown(value: object) -> str | None:
    """The first mark anywhere in a value, in words."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return next(filter(None, map(first_unknown, items)), None)
    found = _MARK.search(str(value))
    return shown(found[0]) if found else None


def described(text: object) -> str:
    return _MARK.sub(
        lambda mark: bytes.fromhex(mark[1] or "3f").decode(errors="replace"), str(text)
    )


def shown(text: object) -> str:
    return secrets.redact(described(text))


def _mark(kind: str, description: str) -> str:
    return kind + description.encode(errors="replace").hex() + _END
