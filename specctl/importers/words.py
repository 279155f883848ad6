"""Shell text as commands and their words, as a shell would split them. Nothing is run."""

import re
from collections.abc import Iterator, Mapping

from specctl.common.errors import InputError

# Stands for the `$` of a variable that is not set, or of a command's output. A `$` that was
# quoted stays as it is, so the two can be told apart later.
UNSET = "\ue000"

_EXPANSION = (
    r"\$\{(?P<braced>\w+)(?:\[[@*]\]|:?[-=](?P<default>[^}]*))?\}|\$(?P<name>\w+|[@*])"
    r"|\$\((?P<output>(?:[^()]|\([^()]*\))*)\)|\$(?P<other>\{[^}]*\})"
)
_PIECE = re.compile(
    # Spaces after a continuation's backslash are a slip that pasting often makes.
    r"(?P<joint>\\\n)|(?P<space>\\[ \t]+\n|[^\S\n]+)|(?P<end>[;&|\n](?!>))"
    r"|(?P<redirection>&?[<>]>?(?:&\d|[ \t]*(?:\"[^\"]*\"|'[^']*'|[^\s;&|]+))?)"
    r"""|'(?P<single>[^']*)'|"(?P<double>(?:\\.|[^"\\])*)"|\\(?P<escaped>.)"""
    rf"|(?P<expansion>{_EXPANSION})|(?P<plain>.)",
    re.DOTALL,
)
_IN_DOUBLE_QUOTES = re.compile(rf'\\(?P<escaped>["\\$`\n])|{_EXPANSION}')
_ASSIGNING = re.compile(r"[A-Za-z_]\w*\+?=")
_LONGEST = 1 << 20  # Variables that double each other would otherwise fill the memory.

Variables = Mapping[str, str | list[str]]


def commands(text: str, variables: Variables) -> Iterator[list[str]]:
    """The caller may change `variables` between commands. An array comes as `NAME=(`, its
    items and `)`."""
    words: list[str] = []
    word: str | None = None
    text, at, in_array, size = text + "\n", 0, False, 0
    while piece := _PIECE.match(text, at):
        at, kind = piece.end(), piece.lastgroup
        if piece[0] == "#" and word is None:
            at = text.index("\n", at)
            continue
        if piece["plain"] in ("'", '"'):
            raise InputError("the command has a quote that is never closed", "Check its quotes.")
        if piece[0] == "(" and _ASSIGNING.fullmatch(word or ""):
            parts, in_array = ["(", None], True
        elif piece[0] == ")" and in_array:
            parts, in_array = [None, ")", None], False
        else:
            parts = _parts(piece, word, variables)
        if kind == "redirection" and word and word.isdigit():
            word = None
        for part in parts:
            if part is None:
                words, word = words if word is None else [*words, word], None
            else:
                word, size = (word or "") + part, size + len(part)
        if size > _LONGEST:
            raise InputError("the script's variables expand without bound", "Paste the command.")
        if kind == "end" and words and not in_array:
            yield words
            words = []
    if words or word:  # The text ended in a continuation.
        yield [*words, *filter(None, [word])]


def shown(text: object) -> str:
    return str(text).replace(UNSET, "$")


def _parts(piece: re.Match[str], word: str | None, variables: Variables) -> list[str | None]:
    """What a piece adds to the current word, with None where a word ends."""
    kind = str(piece.lastgroup)
    if kind == "joint":
        return []
    if kind in ("space", "end", "redirection"):
        return [None]
    if kind == "double":
        array = re.fullmatch(r"\$\{(\w+)\[@\]\}|\$@", piece[kind])
        if array and isinstance(items := variables.get(array[1] or "@"), list):
            return [part for item in items for part in (None, item)]
        return [_IN_DOUBLE_QUOTES.sub(lambda inner: _text(inner, variables), piece[kind])]
    if kind != "expansion":
        return [piece[kind]]
    value = _text(piece, variables)
    if UNSET in value[:1] or _ASSIGNING.match(word or ""):
        return [value]
    return [None if part.isspace() else part for part in re.findall(r"\s+|\S+", value)]


def _text(piece: re.Match[str], variables: Variables) -> str:
    if piece["escaped"]:
        return piece["escaped"].strip("\n")
    name = "PWD" if piece["output"] == "pwd" else piece["braced"] or piece["name"]
    value = variables.get(name)
    if not value and piece["default"] is not None:
        default = piece["default"].strip("\"'")
        return _IN_DOUBLE_QUOTES.sub(lambda inner: _text(inner, variables), default)
    if value is None:
        return UNSET + piece[0][1:]
    return " ".join(value) if isinstance(value, list) else value
