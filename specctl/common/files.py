"""Writing files so that a crash leaves the old or the new one, and hashing."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from specctl.common.secrets import cleared


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as failure:
        if failure.filename in (None, str(partial)):
            failure.filename, failure.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """With its secrets masked: every text that specctl composes is written here."""
    with replacing(path) as file:
        file.write(cleared(text).encode(errors="backslashreplace"))


def write_json(path: Path, data: Any) -> None:
    write_text(path, json.dumps(data, indent=1, ensure_ascii=False) + "\n")


def link_or_copy(source: Path, target: Path) -> None:
    """For files that are never changed in place. A target that exists is kept."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        with replacing(target) as copy, source.open("rb") as original:
            shutil.copyfileobj(original, copy)


def read_cached(path: Path) -> Any:
    """A cache entry, or None: a damaged one is no worse than a missing one."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def write_cached(path: Path, data: Any) -> None:
    with suppress(OSError):  # A read-only cache costs time, not results.
        write_text(path, json.dumps(data))


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_data(data: Any) -> str:
    canonical = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def files_under(folder: Path) -> list[Path]:
    """The files of a folder in a stable order, through links, leaving out hidden ones."""
    found: list[Path] = []
    seen: set[Path] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else [name for name in folders if name[0] != "."]
        seen.add(real)
        found += [Path(parent, name) for name in names if name[0] != "."]
    return sorted(path for path in found if path.is_file())
