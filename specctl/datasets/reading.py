"""A dataset file as a stream of text, whatever its compression and encoding."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from specctl.common import limits
from specctl.common.codes import Code
from specctl.common.text import CODE_FENCE, declared_encoding


class BadData(Exception):
    """Something in the file stops it from being read faithfully."""

    def __init__(self, problem: str, fix: str, code: Code = "dataset-unreadable") -> None:
        super().__init__(problem)
        self.problem, self.fix, self.code = problem, fix, code


def row_too_long(line: int) -> BadData:
    problem = f"line {line} is longer than the limit of {limits.size(limits.ROW_BYTES)} for a row"
    return BadData(problem, "Keep one prompt per row.", "limit-exceeded")


def open_text(path: Path) -> tuple[IO[str], str | None]:
    """The text, and the encoding that had to be guessed if the file is not Unicode."""
    with _open_bytes(path) as file:
        head = file.read(4096)
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise BadData("it is a workbook or an archive", "Save the sheet as CSV.")
    encoding = declared_encoding(head)
    guessed = _legacy_encoding(path) if encoding in (None, "utf-8-sig") else None
    # Line ends become \n, inside quoted cells too, so the system that saved it does not matter.
    return io.TextIOWrapper(_open_bytes(path), encoding=guessed or encoding or "utf-8"), guessed


def lines(text: IO[str]) -> Iterator[str]:
    """A code fence around the whole text is left out; the lines keep their numbers."""
    rest = _bounded_lines(text)
    held = next(rest, "")
    is_fenced = bool(CODE_FENCE.fullmatch(held))
    held = "\n" if is_fenced else held
    for line in rest:
        yield held
        held = line
    if not (is_fenced and held.rstrip() == "```"):
        yield held


def _bounded_lines(text: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limits.ROW_BYTES + 1), ""), 1):
        if len(line) > limits.ROW_BYTES:
            raise row_too_long(number)
        if "\0" in line:
            raise BadData(f"line {number} holds binary data", "Give a text or Parquet file.")
        yield line


def _open_bytes(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return io.BufferedReader(_Decompressed(path)) if is_gzip else path.open("rb")


def require_plausible_expansion(expanded: int, stored: int) -> None:
    most = max(limits.DECOMPRESSED_FREELY, stored * limits.DECOMPRESSION_RATIO)
    if expanded > (most := min(most, limits.DECOMPRESSED_BYTES)):
        problem = f"it decompresses to more than the limit of {limits.size(most)} for its size"
        raise BadData(problem, "Store it uncompressed, or give a part of it.", "limit-exceeded")


class _Decompressed(io.RawIOBase):
    def __init__(self, path: Path) -> None:
        self._file = gzip.GzipFile(path)
        self._stored = path.stat().st_size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: object) -> int:
        require_plausible_expansion(self._file.tell(), self._stored)
        return self._file.readinto(buffer)  # type: ignore[arg-type]

    def close(self) -> None:
        self._file.close()
        super().close()


def _legacy_encoding(path: Path) -> str | None:
    """Windows-1252 if the file is not UTF-8. A mixture of the two would be garbled either way."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    line, all_ascii = 1, True
    with _open_bytes(path) as file:
        while chunk := file.read(limits.MIB):
            try:
                decoder.decode(chunk)
            except UnicodeDecodeError as failure:
                before = failure.object[: failure.start]
                if all_ascii and before.isascii():
                    return "cp1252"
                line += before.count(b"\n")
                problem = f"line {line} is not UTF-8, though earlier text is"
                raise BadData(problem, "Save the file as UTF-8.") from None
            line += chunk.count(b"\n")
            all_ascii = all_ascii and chunk.isascii()
    return "cp1252" if decoder.getstate()[0] else None  # It ends inside a character.
