"""A seeded sample of a file's prompts, taken in one pass with only the sample in memory."""

import hashlib
import heapq
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from specctl.common import limits
from specctl.datasets.builtin import Builtin
from specctl.datasets.prompts import (
    PROMPT_COLUMNS,
    choose_column,
    column_key,
    prompt_in,
    to_messages,
)
from specctl.datasets.reading import BadData, lines, open_text
from specctl.datasets.rows import Row, json_rows, parquet_rows, text_rows
from specctl.datasets.tables import is_tabbed_header, table_rows
from specctl.experiment.request import Request
from specctl.recipe.model import Dataset

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".tab")
_TEXT = (".txt", ".text", ".md")
_ROWS_TO_FIND_COLUMN = 100


@dataclass
class Sample:
    prompts: list[Request] = field(default_factory=list)
    column: str | None = None
    rows: int = 0
    empty_rows: int = 0
    first_empty: str | None = None
    guesses: list[str] = field(default_factory=list)  # about the file's encoding


def take_sample(
    path: Path, dataset: Dataset, count: int, seed: int, builtin: Builtin | None = None
) -> Sample:
    """Each row draws a number from the seed and its position, and the lowest are kept.

    So the sample depends on neither the file's format nor a library's generator, and a larger
    sample starts with the smaller one.
    """
    sample = Sample()
    kept: list[tuple[int, int, Request]] = []
    held = 0
    try:
        for request in _prompts(path, dataset, builtin, sample):
            digest = hashlib.blake2b(f"{seed}:{sample.rows}".encode(), digest_size=8).digest()
            size = request.characters
            if size > limits.ROW_BYTES:
                problem = f"a prompt is longer than the limit of {limits.size(limits.ROW_BYTES)}"
                raise BadData(problem, "Keep one prompt per row.", "limit-exceeded")
            heapq.heappush(kept, (-int.from_bytes(digest), size, request))
            held += size - (heapq.heappop(kept)[1] if len(kept) > count else 0)
            sample.rows += 1
            if held > limits.SAMPLE_BYTES:
                problem = f"the sample is over the limit of {limits.size(limits.SAMPLE_BYTES)}"
                raise BadData(problem, "Lower load.prompts.", "limit-exceeded")
    except UnicodeError as failure:
        raise BadData(f"its encoding is unclear: {failure}", "Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as failure:
        raise BadData(f"it cannot be read: {failure}", "Check or write it again.") from None
    if not kept:
        raise BadData("it holds no prompts", "Check the file and the `column`.")
    sample.prompts = [request for *_, request in sorted(kept, reverse=True)]
    return sample


def _prompts(
    path: Path, dataset: Dataset, builtin: Builtin | None, sample: Sample
) -> Iterator[Request]:
    suffix = Path((builtin.file_name if builtin else path.name).lower().removesuffix(".gz")).suffix
    unclear: BadData | None = None
    for where, row in _rows(path, suffix, dataset.column, sample):
        if builtin and not builtin.keep(row):
            continue
        if isinstance(row, dict) and row and sample.column is None:
            try:
                sample.column = choose_column(row, dataset.column)
            except BadData as failure:
                # The first rows may just lack their prompt, as any other row may.
                unclear = unclear or failure
                if sample.empty_rows > _ROWS_TO_FIND_COLUMN or any(
                    column_key(name) in PROMPT_COLUMNS for name in row
                ):
                    raise unclear from None
                row = None
        try:
            messages = to_messages(prompt_in(row, sample.column), dataset.template or "{text}")
        except ValueError as failure:
            raise BadData(f"{where} holds {failure}", "Mend that row, or set `column`.") from None
        if messages:
            yield Request(messages)
        else:
            sample.empty_rows += 1
            sample.first_empty = sample.first_empty or where
    if unclear and sample.column is None:
        raise unclear


def _rows(path: Path, suffix: str, column: str | None, sample: Sample) -> Iterator[Row]:
    if suffix == ".parquet":
        yield from parquet_rows(path)
        return
    if suffix not in (*_JSON, *_TABLES, *_TEXT):
        fix = "Name it .jsonl, .json, .csv, .tsv, .txt or .parquet, with .gz after it if gzipped."
        raise BadData("its format cannot be told from its name", fix)
    with open_text(path, sample.guesses.append) as text:
        if suffix in _JSON:
            yield from json_rows(text)
            return
        rest = lines(text)
        first = next(rest, "")
        # Spreadsheets save tab-separated text as .txt.
        if suffix in _TABLES or column or is_tabbed_header(first):
            yield from table_rows(chain([first], rest), column, tabs=suffix != ".csv")
        else:
            is_heading = column_key(first) in PROMPT_COLUMNS
            yield from text_rows(chain(["" if is_heading else first], rest))
