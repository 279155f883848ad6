"""A finding: one thing that would fail or mislead, under a stable code."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import Any, Literal

from pydantic import Field, SkipValidation

from specctl.common.codes import Code
from specctl.common.model import Model

Severity = Literal["error", "warning", "note"]
KeyPath = tuple[str | int, ...]

SHOW_ANSWERS = "`specctl show RUN --answers`"  # A run's summary puts its id in.
_ORDER = {"error": 0, "warning": 1, "note": 2}


class Finding(Model):
    code: SkipValidation[Code]  # A colleague's later specctl may have more.
    severity: Severity
    message: str
    fix: str | None = None
    file: str | None = None
    line: int | None = None
    excerpt: str | None = None
    waived: bool = False
    dropped_flag: str | None = Field(None, exclude_if=lambda flag: flag is None)  # from `serve`
    at: KeyPath = Field(default=(), exclude=True)
    without_variant: str | None = Field(None, exclude=True)  # the message, if it names a variant


Findings = Iterator[Finding]


def finding(
    severity: Severity,
    code: Code,
    message: str,
    fix: str | None = None,
    at: KeyPath = (),
    **more: Any,
) -> Finding:
    return Finding(code=code, severity=severity, message=message, fix=fix, at=at, **more)


error = partial(finding, "error")
warning = partial(finding, "warning")
note = partial(finding, "note")


def tidy(findings: Iterable[Finding], waive: Collection[str] = ()) -> list[Finding]:
    """Drop repeats, turn waived findings into notes, and put the worst first."""
    unique = {(found.code, found.message): found for found in findings}.values()
    waived = {"severity": "note", "waived": True}
    kept = [found.model_copy(update=waived) if found.code in waive else found for found in unique]
    return sorted(kept, key=lambda found: _ORDER[found.severity])


def passes(findings: Iterable[Finding], strict: bool = False) -> bool:
    failing = {"error", "warning"} if strict else {"error"}
    return not any(found.severity in failing for found in findings)
