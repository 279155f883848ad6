"""Bytes to text. An encoding other than Unicode is never guessed, since a wrong guess garbles."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import IO

from specctl.common import limits
from specctl.common.errors import InputError


@contextmanager
def as_text(file: IO[bytes], encoding: str | None = None) -> Iterator[IO[str]]:
    """Text with plain line ends. Reading it may raise a UnicodeError that names the line."""
    encoding = encoding or json.detect_encoding(file.read(4))  # by the byte-order mark, if any
    file.seek(0)
    with io.TextIOWrapper(file, encoding) as text:
        try:
            yield text
        except UnicodeDecodeError as failure:
            offset = file.tell() - len(failure.object) + failure.start
            file.seek(0)
            line = 1 + sum(1 for _ in takewhile(lambda _: file.tell() <= offset, file))
            name = encoding.upper().removesuffix("-SIG")
            raise UnicodeError(f"line {line} is not in the {name} encoding") from None


def decode(data: bytes) -> str:
    with as_text(io.BytesIO(data)) as text:
        return text.read()


def read_text(path: Path, limit: int = limits.RECIPE_BYTES) -> str:
    """A small text file that the user has named."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            message = f"{path} is larger than the limit of {limits.size(limit)}."
            raise InputError(message, "Check that this is the right file.")
        return decode(data)
    except OSError as failure:
        raise InputError(
            f"specctl cannot read {path}: {failure.strerror}.", "Check the path."
        ) from None
    except UnicodeError as failure:
        raise InputError(f"specctl cannot read {path}: {failure}.", "Save it as UTF-8.") from None
