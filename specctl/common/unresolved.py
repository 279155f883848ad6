"""How resolving one name fails without stopping the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from specctl.common.codes import Code
from specctl.common.errors import SpecctlError
from specctl.common.findings import Finding, KeyPath, Severity, finding

UnpinnedKind = Literal["prompts", "image", "local_image"]  # A local image has an id, but no digest.


class Unresolved(SpecctlError):
    """The recipe names something that is not there, or cannot be read."""

    severity: Severity = "error"

    def __init__(self, code: Code, message: str, fix: str) -> None:
        super().__init__(message, fix)
        self.code = code

    def finding(self, at: KeyPath) -> Finding:
        return finding(self.severity, self.code, self.message, self.fix, at)


class Unreachable(Unresolved):
    """The recipe may well be right; a service or the network is in the way."""

    severity: Severity = "warning"
    exit_code = 3


class Offline(Unreachable):
    """The user asked for no network."""

    severity = "note"

    def __init__(self, what: str) -> None:
        message = f"{what} is not in the cache, so it could not be checked or pinned."
        super().__init__("unchecked", message, "Run once without --offline or HF_HUB_OFFLINE.")


@dataclass
class Problems:
    """What comes up while names are pinned. One failure does not stop the rest."""

    findings: list[Finding] = field(default_factory=list)
    unpinned: dict[str, UnpinnedKind | None] = field(default_factory=dict)
    obstacles: list[Unreachable] = field(default_factory=list)

    @contextmanager
    def pinning(
        self, what: str | None, at: KeyPath, kind: UnpinnedKind | None = None
    ) -> Iterator[None]:
        """Turns a failure to pin `what` into a finding."""
        try:
            yield
        except Unresolved as failure:
            self.findings.append(failure.finding(at))
            if what:
                self.unpinned[what] = kind
            if isinstance(failure, Unreachable):
                self.obstacles.append(failure)
