"""What a shell does to text: `${NAME#pattern}` and its kin, escapes, and `printf`."""

import re
import shlex
from collections.abc import Callable, Sequence

from specctl.importers.shell.conditions import matches
from specctl.importers.shell.state import Value
from specctl.importers.unknown import is_known

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "e": "\x1b", "\\": "\\", "'": "'", '"': '"'}
_LONGEST_EDITED = 2_000  # Trying every prefix takes the square of this.


def edited(
    value: Value,
    edit: str,
    pattern_of: Callable[[str], str],
    text_of: Callable[[str], str],
    number_of: Callable[[str], int | None],
) -> Value | None:
    """None for a form that is not followed here."""
    if not is_known("".join(value)):
        return None
    if edit[0] == ":":
        start, length, *_ = (*map(number_of, edit[1:].split(":")), len(value))
        if start is None or length is None or start < -len(value):
            return None
        return value[start:][:length]
    if isinstance(value, tuple) or len(value) > _LONGEST_EDITED:
        return None
    if edit in (",,", "^^"):
        return value.lower() if edit == ",," else value.upper()
    if cut := re.fullmatch(r"(?s)(##?|%%?)(.*)", edit):
        pattern, from_start = pattern_of(cut[2]), cut[1][0] == "#"
        places = range(len(value) + 1)
        for at in places if cut[1] in ("#", "%%") else reversed(places):
            is_match = matches(value[:at] if from_start else value[at:], pattern)
            if is_match is not False:
                return (value[at:] if from_start else value[:at]) if is_match else None
        return value
    if swap := re.fullmatch(r"(?s)(//?)(?![#%])((?:\\.|[^/\\])+)(?:/(.*))?", edit):
        old, new = pattern_of(swap[2]), text_of(swap[3] or "")
        if old and is_known(old) and not re.search(r"[*?[]", old) and len(new) < _LONGEST_EDITED:
            return value.replace(old, new, 1 if swap[1] == "/" else -1)
    return None


def unescaped(text: str) -> str:
    """As between `$'` and `'`."""

    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "01234567" or len(code) > 1:
            return chr(int(code, 8) if code[0].isdigit() else int(code[1:], 16))
        return _ESCAPES.get(code, escape[0])

    return re.sub(r"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|u[0-9a-cA-C][0-9a-fA-F]{3}|.)", character, text)


def formatted(form: str, values: Sequence[str]) -> str | None:
    """What `printf` prints, for `%s`, `%d` and `%q`."""
    parts = re.split(r"(%.?)", form)
    if set(parts[1::2]) - {"%s", "%d", "%q", "%%"} or len(form) * len(values) > 1 << 20:
        return None
    text, left = "", list(values)
    while True:
        for part in parts:
            if part in ("%s", "%d", "%q"):
                value = left.pop(0) if left else ""
                text += shlex.quote(value) if part == "%q" else value
            else:
                text += "%" if part == "%%" else unescaped(part)
        if len(left) in (0, len(values)):
            return text
