"""Bytes to text, in whatever encoding they were saved."""

import codecs
import io
import json
import re
from collections.abc import Callable
from typing import IO

from specctl.common import limits
from specctl.common.progress import log

_WESTERN = "cp1252"
# The fewer there are to choose from, the less text a right guess needs.
_LEGACY = [_WESTERN, "cp1251", "koi8_r", "cp866", "cp932", "euc_jp", "gb18030", "big5"]
_UTF8_BY_CHANCE = 6  # so many bytes at the start of a legacy word may happen to be valid UTF-8


def as_text(file: IO[bytes], warn: Callable[[str], None]) -> IO[str]:
    """Text with plain line ends. `warn` is told of a guess. Raises UnicodeError."""
    head = file.read(200)
    file.seek(0)
    encoding: str = json.detect_encoding(head)  # It reads the byte-order mark of any text.
    if not encoding.startswith("utf-32") and encoding != "utf-16":
        if head.count(0) > len(head) // 4:
            encoding = "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
        elif (encoding := _utf8_or_guess(file)) in _LEGACY:
            warn(f"is not UTF-8, and was read as {encoding.replace('cp125', 'Windows-125')}")
    file.seek(0)
    return io.TextIOWrapper(file, encoding)


def decode(data: bytes, name: object, warn: Callable[[str], None] = log.warning) -> str:
    return as_text(io.BytesIO(data), lambda guess: warn(f"{name} {guess}")).read()


def _utf8_or_guess(file: IO[bytes]) -> str:
    decoder = codecs.getincrementaldecoder("utf-8")()
    line, all_ascii = 1, True
    try:
        while chunk := file.read(limits.MIB):
            text = decoder.decode(chunk)
            line, all_ascii = line + text.count("\n"), all_ascii and text.isascii()
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as failure:
        before = failure.object[: failure.start]
        guess = _guess(failure.object + file.read(limits.MIB) + file.readline(limits.MIB))
        if all_ascii and (before if guess == _WESTERN else before[:-_UTF8_BY_CHANCE]).isascii():
            return guess
        line += before.count(b"\n")
        raise UnicodeError(f"line {line} is not UTF-8, though earlier text is") from None
    return "utf-8-sig"


def _guess(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    words = re.findall(rb"(?:[\x80-\xff][@-~]?)++", sample)
    runs = b"".join(re.findall(rb"[\x80-\xff]{4,}", sample))
    # A few accents fit any encoding equally well. Other scripts come in runs of many letters.
    if len(runs) * 4 < sum(map(len, words)) or len(set(runs)) <= 8:
        return _WESTERN
    best = from_bytes(b" ".join(words), cp_isolation=_LEGACY).best()
    return best.encoding if best else _WESTERN
