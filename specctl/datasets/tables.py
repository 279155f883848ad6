"""The rows of a CSV or TSV file, as a spreadsheet saves it."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from specctl.common import limits
from specctl.datasets.columns import PROMPT_COLUMNS, WRAPPERS, column_key, unclear_column
from specctl.datasets.reading import BadData, BadRow
from specctl.datasets.rows import Row

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 30


def is_tabbed_header(line: str) -> bool:
    return "\t" in line and any(column_key(cell) in PROMPT_COLUMNS for cell in _cells(line, "\t"))


def table_rows(rest: Iterator[str], column: str | None, tabs: bool) -> Iterator[Row]:
    csv.field_size_limit(limits.ROW_BYTES)
    top = list(islice(rest, _HEADER_WITHIN))
    if not any(line.strip() for line in top):
        return
    start, delimiter, header = _find_header(
        top, column, "\t" + _DELIMITERS if tabs else _DELIMITERS
    )
    body = chain(top[start + 1 :], rest)
    reader = csv.reader(body, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = start + 2
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                problem = f"more cells than the header, as when {delimiter!r} is not in quotes"
                yield f"line {line}", BadRow(problem)
            elif any(cell.strip() for cell in cells) and cells != header:
                cells += [""] * (len(header) - len(cells))
                yield f"line {line}", dict(zip(header, map(_unpadded, cells), strict=False))
            line = start + 2 + reader.line_num
    except csv.Error as failure:
        fix = 'Close each quoted cell, and write a quote inside one as "".'
        raise BadData(f"the row at line {line} cannot be read: {failure}", fix) from None


def _find_header(top: list[str], column: str | None, delimiters: str) -> tuple[int, str, list[str]]:
    """The first line that names the prompt column: a title may stand above it."""
    wanted = {column_key(column)} if column else set(PROMPT_COLUMNS)
    splits = [
        (index, *max(((d, _cells(line, d)) for d in delimiters), key=lambda split: len(split[1])))
        for index, line in enumerate(top)
    ]
    named = [split for split in splits if wanted & set(map(column_key, split[2]))]
    if not column:  # A cell that reads "question" does not make a row of data the header.
        widths = [_width(cells) for _, _, cells in splits]
        named = [split for split in named if _is_above_data(widths, split[0])]
    if not named:
        outer = {column_key(column.partition(".")[0])} if column else set(WRAPPERS)
        named = [split for split in splits[:5] if outer & set(map(column_key, split[2]))][:1]
    if not named:
        index, _, widest = max(splits[:5], key=lambda split: _width(split[2]))
        below = [cell for _, _, cells in splits[index + 1 :] for cell in cells]
        raise unclear_column([cell for cell in widest if cell.strip()], column, below)
    # A one-word title such as "Prompt" is not the header if a wider one follows.
    index, delimiter, header = max(named[:2], key=lambda split: _heads_columns(top, *split))
    keys = [column_key(cell) for cell in header]
    if twice := [key for key in wanted if keys.count(key) > 1]:
        raise BadData(f"two columns are named `{twice[0]}`", "Rename one.", "dataset-column")
    if len(header) == 1:
        delimiter = "\0"  # With one column, a comma is part of the prompt.
    return index, delimiter, header


def _is_above_data(widths: list[int], index: int) -> bool:
    """Whether the line above is no row of the same table, as a title or an empty line is not."""
    return not index or widths[index - 1] < max(2, widths[index])


def _heads_columns(top: list[str], index: int, delimiter: str, header: list[str]) -> bool:
    below = next((line for line in top[index + 1 :] if line.strip()), "")
    return _width(header) > 1 and len(_cells(below, delimiter)) > 1


def _width(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _unpadded(cell: str) -> str:
    # Space around a cell of several lines is no padding: it may be the indent of code.
    return cell if "\n" in cell else cell.strip()


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []
