"""Recognising tokens and keys, and keeping them out of everything that is written."""

import os
import re

MASK = "[redacted]"

_SECRET_NAME = re.compile(
    r"(^|[_.-])(token|secret|password|passwd|credentials?|apikey|(api|access|secret|private)[_-]key)"
    r"([_-](id|key))?$",
    re.IGNORECASE,
)
_HUB_TOKEN = re.compile(r"\bhf_[A-Za-z0-9]{20,}")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s'\"]+(?=@)")
_URL_QUERY = re.compile(
    r"(?<=[?&])([\w-]{0,32}(?:token|key|secret|password|sig)\w{0,32}=)[^&\s'\"]+", re.I
)
_SHORTEST = 6  # Masking a shorter value would garble ordinary text.

_seen: set[str] = set()


def is_secret(name: str, value: object) -> bool:
    """Whether a variable or flag holds a secret, by its name or the look of its value."""
    text = str(value)
    if isinstance(value, bool) or (len(text) < _SHORTEST and text.isdigit()):
        return False
    return bool(_SECRET_NAME.search(name)) or _mask_patterns(text) != text


def remember(value: str) -> None:
    """Have `redact` hide a secret that is not in the environment."""
    _seen.add(value)


def redact(text: str) -> str:
    values = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)} | _seen
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= _SHORTEST:
            text = text.replace(value, MASK)
    return _mask_patterns(text)


def without_login(url: str) -> str:
    """A URL that names the same place and is safe to store."""
    return re.sub(r"(?<=://)[^/\s]+@", "", url).partition("?")[0]


def _mask_patterns(text: str) -> str:
    text = _URL_LOGIN.sub(MASK, _HUB_TOKEN.sub(MASK, text))
    return _URL_QUERY.sub(rf"\1{MASK}", text)
