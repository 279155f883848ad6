"""The processes that specctl started, known by id and start time, since ids are used again."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from specctl.common.files import replacing

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Ledger:
    """A server's processes, written to each of `files` whenever there are more."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = list(files)
        self._starts: dict[str, str] = {}

    def note(self, pids: Iterable[int]) -> None:
        starts = {str(pid): start for pid in pids if (start := _start_of(pid))}
        if starts.items() <= self._starts.items():
            return
        self._starts |= starts
        for path in self._files:
            with suppress(OSError), replacing(path) as file:  # A full disk shows elsewhere.
                os.fchmod(file.fileno(), 0o644)  # Other users wait for the same GPUs.
                file.write(json.dumps(self._starts).encode())

    def close(self) -> None:
        for path in self._files:
            if not still_running(path):
                path.unlink(missing_ok=True)


def recorded(ledger: Path) -> dict[int, str]:
    """In the order in which they were first seen, so the supervisor leads."""
    try:
        starts = json.loads(ledger.read_bytes()) if ledger.is_file() else {}
        return {int(pid): start for pid, start in starts.items() if isinstance(start, str)}
    except (OSError, ValueError, AttributeError):
        return {}


def still_running(ledger: Path) -> list[int]:
    return [pid for pid, start in recorded(ledger).items() if _start_of(pid) == start]


def _start_of(pid: int) -> str | None:
    """In ticks since the machine started, which no change of its clock moves. None if it ended."""
    try:
        state, *rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    has_ended = state in b"ZX" and int(rest[16]) <= 1  # Other threads may still hold the GPU.
    return None if has_ended else f"{_BOOT_ID.read_text().strip()} {int(rest[18])}"
