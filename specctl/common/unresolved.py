"""How resolving one name fails without stopping the others."""

from specctl.common.codes import Code
from specctl.common.errors import SpecctlError
from specctl.common.findings import Finding, KeyPath, Severity, finding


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
        message = f"{what} is not in the cache, so it is unchecked and unpinned"
        super().__init__("unchecked", message, "Run once without --offline or HF_HUB_OFFLINE.")
