"""The rows of a JSON, JSON Lines, text or Parquet file, one at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from specctl.common import limits
from specctl.datasets.reading import (
    BadData,
    require_plausible_expansion,
    row_too_long,
)

Row = tuple[str, Any]  # where it stands, and what it holds

_SPACE = re.compile(r"[\s\ufeff]*(```\w*\s*)?")  # also a code fence around the text
_CHUNK = limits.MIB


def text_rows(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield f"line {number}", line.strip()


def json_rows(text: IO[str]) -> Iterator[Row]:
    """An array, JSON Lines, objects one after another, or one object around the list of rows."""
    rows = _JsonStream(text).rows()
    first, second = next(rows, None), next(rows, None)
    if first and not second and (wrapped := _wrapped_rows(first[1])):
        yield from ((f"item {number}", row) for number, row in enumerate(wrapped, 1))
    else:
        yield from chain(filter(None, (first, second)), rows)


def parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path, buffer_size=_CHUNK, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stated = sum(group.total_byte_size for group in groups)
        require_plausible_expansion(stated, path.stat().st_size)
        number = expanded = 0
        for batch in file.iter_batches(batch_size=64):
            expanded += batch.nbytes  # The stated sizes count a repeated value only once.
            require_plausible_expansion(expanded, path.stat().st_size)
            for row in batch.to_pylist():
                number += 1
                yield f"row {number}", row
    except pyarrow.ArrowException as failure:
        raise BadData(f"it is not valid Parquet: {failure}", "Write the file again.") from None


def _wrapped_rows(value: Any) -> list[Any] | None:
    wrappers = ("data", "rows", "prompts", "questions", "items", "examples", "records")
    if not isinstance(value, dict):
        return None
    for key in wrappers:
        if isinstance(value.get(key), list):
            return list(value[key])
    # Column by column, as in {"question": [...], "answer": [...]}.
    lengths = {len(cells) if isinstance(cells, list) else 0 for cells in value.values()}
    if (
        len(lengths) == 1
        and "turns" not in value
        and any(lengths)
        and not any(map(_is_message, chain(*value.values())))
    ):
        return [dict(zip(value, cells, strict=True)) for cells in zip(*value.values(), strict=True)]
    return None


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and (
        {"role", "content"} <= set(value) or {"from", "value"} <= set(value)
    )


class _JsonStream:
    """Decodes one value at a time from a window on the text."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._decode = json.JSONDecoder(strict=False).raw_decode
        self._window, self._at, self._line = "", 0, 1

    def rows(self) -> Iterator[Row]:
        in_array = self._peek() == "[" and not self._opens_a_conversation()
        self._move_to(self._at + in_array)
        while mark := self._peek():
            if mark == ",":
                self._move_to(self._at + 1)
            elif in_array and mark == "]":
                self._move_to(self._at + 1)
                if self._peek():
                    problem = f"more follows the closing `]`, at line {self._line}"
                    raise BadData(problem, "Keep one array, or one object per line.")
                return
            else:
                yield f"line {self._line}", self._value()
        if in_array:
            raise BadData("it ends before its closing `]`", "Is the file cut short?")

    def _opens_a_conversation(self) -> bool:
        """Whether the `[` starts the first row, a list of messages, and not the list of rows."""
        try:
            return _is_message(self._decode(self._window[self._at + 1 :].lstrip())[0])
        except (ValueError, RecursionError):
            return False

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._window, self._at)
            self._move_to(space.end() if space else self._at)
            if self._at < len(self._window) or not self._read_more():
                return self._window[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decode(self._window, self._at)
            except json.JSONDecodeError as failure:
                near_end = failure.pos > len(self._window) - 16
                if (near_end or failure.msg.startswith("Unterm")) and self._read_more():
                    continue
                problem = f"the row at line {self._line} is not valid JSON: {failure.msg}"
                raise BadData(problem.removesuffix(" at"), "Mend or remove that row.") from None
            except (RecursionError, ValueError):
                problem = f"the row at line {self._line} nests too deeply or holds a huge number"
                raise BadData(problem, "Remove that row.", "limit-exceeded") from None
            self._move_to(end)
            return value

    def _move_to(self, position: int) -> None:
        self._line += self._window.count("\n", self._at, position)
        self._at = position

    def _read_more(self) -> bool:
        if len(self._window) - self._at > limits.ROW_BYTES:
            raise row_too_long(self._line)
        more = self._text.read(_CHUNK)
        self._window, self._at = self._window[self._at :] + more, 0
        return bool(more)
