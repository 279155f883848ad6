"""Where the words, operators and redirections of shell text start and end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from specctl.common import limits

# What a web page leaves for the reader to fill in. To a shell, it would be two redirections.
PLACEHOLDER = re.compile(r"<\w[\w./:-]*(?:(?: [\w./:-]+)* [\w./:-]*[^\W\d])?>")
OPENING = re.compile(r"""\$?['"]|`|\$[({]""")

# Pasting leaves spaces, or a comment, after a continuation: the line was meant to go on.
_GAP = re.compile(r"(?:[^\S\n]|\\(?:[ \t]*|[ \t]+#.*)(?:\n|\Z)|#.*)*")
_OPERATOR = re.compile(r"\n|;;&|;;|;&|&&|\|\||\|&|[;&|()]")
_REDIRECTION = re.compile(r"(?:\d*(?:<<<|<<-?|>>|[<>]&|>\||<>|[<>](?!\())|&>>?)")
_OPENS_PARENTHESIS = re.compile(r"[A-Za-z_]\w*\+?=|[<>]|.*[@?*+]", re.DOTALL)
_BEFORE_COMMAND = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
AFTER_COMMANDS = {"fi", "done", "esac", "}"}
_AFTER_NAME = {"case": ("in",), "for": ("in", "do"), "select": ("in",), "function": ("{",)}
_LONGEST_SUM = 400  # so that many `((` are not each followed to the end of the text
_KEYWORDS = {*_BEFORE_COMMAND, *AFTER_COMMANDS, "for", "select", "case", "function"}


class Unclosed(Exception):
    def __init__(self, at: int) -> None:
        self.at = at


@dataclass
class Token:
    kind: Literal["word", "syntax", "redirection", "end"]
    text: str
    start: int
    target: str = ""  # of a redirection
    body: str = ""  # of a here-document


def tokens(text: str, at: int = 0) -> Iterator[Token]:
    """Up to the end, or a `)` that closes something opened before `at`, which comes last."""
    documents: list[Token] = []
    recent = ["", ""]  # the last two tokens, where they were syntax
    depth, starts_command, in_pattern = 0, True, False
    while (at := _after_gap(text, at)) < len(text):
        is_word = text.startswith(("<(", ">("), at) or PLACEHOLDER.match(text, at)
        end = _compound_end(text, at) if starts_command or recent[1] == "for" else None
        if not is_word and (found := _REDIRECTION.match(text, at)):
            start = _after_gap(text, found.end())
            end = word_end(text, start)
            token = Token("redirection", found[0], at, text[start:end])
            if re.fullmatch(r"\d*<<-?", token.text):
                documents.append(token)
        elif not end and (found := _OPERATOR.match(text, at)):
            token, end, starts_command = Token("syntax", found[0], at), found.end(), True
            if token.text == "\n":
                end = _read_documents(text, end, documents)
                if recent[0] in _AFTER_NAME and not recent[1]:
                    at = end  # `in`, `do` or `{` may stand on the next line.
                    continue
            elif not in_pattern:
                depth += {"(": 1, ")": -1}.get(token.text, 0)
            in_pattern = token.text in (";;", ";&", ";;&") or (in_pattern and token.text != ")")
        else:
            end = end or max(word_end(text, at), at + 1)
            word = text[at:end]
            if word == "time" and starts_command and not in_pattern:
                at = end
                continue
            is_keyword = word in _AFTER_NAME.get(recent[0], ()) or (
                starts_command and word in (("esac",) if in_pattern else _KEYWORDS)
            )
            token = Token("syntax" if is_keyword else "word", word, at)
            if is_keyword:
                in_pattern = recent[0] == "case" and word == "in"
            starts_command = is_keyword and (in_pattern or word in _BEFORE_COMMAND | AFTER_COMMANDS)
        if depth > limits.RECIPE_DEPTH:
            raise RecursionError
        if depth < 0:
            yield Token("end", token.text, at)
            return
        yield token
        at, recent = end, [recent[1], token.text if token.kind == "syntax" else ""]


def word_end(text: str, start: int, stops: str = ";&|()<>") -> int:
    at = start
    while at < len(text):
        if text[at] == "\\":
            if re.compile(r"\\[ \t]+\n").match(text, at):
                break
            at += 2
        elif OPENING.match(text, at):
            at = closing(text, at)
        elif found := PLACEHOLDER.match(text, at):
            at = found.end()
        elif at == start and text.startswith(("<(", ">("), at):
            at += 1
        elif text[at] == "(" and stops and _OPENS_PARENTHESIS.fullmatch(text, start, at):
            at = _commands_end(text, at + 1)
        elif text[at].isspace() or text[at] in stops:
            break
        else:
            at += 1
    return min(at, len(text))


def closing(text: str, start: int) -> int:
    """The end of the quotation or expansion that opens at `start`."""
    if text.startswith("$((", start) and (end := _arithmetic_end(text, start + 1)):
        return end
    if text.startswith("$(", start):
        return _commands_end(text, start + 2)
    if text.startswith(("'", "$'", "`"), start):
        flat = re.compile(r"(?s)'[^']*'|\$'(?:\\.|[^'\\])*+'|`(?:\\.|[^`\\])*+`")
        if found := flat.match(text, start):
            return found.end()
        raise Unclosed(start)
    last = "}" if text.startswith("${", start) else '"'
    at = start + (2 if text[start] == "$" else 1)
    while at < len(text) and text[at] != last:
        nests = OPENING.match(text, at) if last == "}" else text.startswith(("$(", "${", "`"), at)
        at = closing(text, at) if nests else at + (2 if text[at] == "\\" else 1)
    if at >= len(text):
        raise Unclosed(start)
    return at + 1


def condition_words(text: str, at: int) -> Iterator[tuple[int, int]]:
    """Those between `[[` and `]]`, where only white space ends a word."""
    while found := re.compile(r"(?!\\\n)\S").search(text, at):
        at = found.start()
        end = at + 2 if text.startswith("]]", at) else max(word_end(text, at, ""), at + 1)
        yield at, end
        at = end


def _after_gap(text: str, at: int) -> int:
    found = _GAP.match(text, at)
    return found.end() if found else at


def _compound_end(text: str, at: int) -> int | None:
    """`[[ ... ]]` and `(( ... ))` each count as one word."""
    if text.startswith("((", at):
        return _arithmetic_end(text, at)
    if not re.compile(r"\[\[\s").match(text, at):
        return None
    for start, end in condition_words(text, at):
        if text[start:end] == "]]":
            return end
    raise Unclosed(at)


def _arithmetic_end(text: str, start: int) -> int | None:
    depth = 0
    for found in re.compile(r"[()]").finditer(text, start, start + _LONGEST_SUM):
        depth += 1 if found[0] == "(" else -1
        if depth == 1 and found[0] == ")":
            return found.end() + 1 if text.startswith(")", found.end()) else None
    return None


def _commands_end(text: str, start: int) -> int:
    for token in tokens(text, start):
        if token.kind == "end":
            return token.start + 1
    raise Unclosed(start)


def _read_documents(text: str, at: int, documents: list[Token]) -> int:
    while documents:
        token = documents.pop(0)
        tabs = r"\t*" if token.text.endswith("-") else ""
        name = re.escape(re.sub(r"""['"\\]""", "", token.target))
        last = re.compile(rf"(?m)^{tabs}{name}(?:\n|\Z|(?=\)))").search(text, at)
        token.body = re.sub(f"(?m)^{tabs}", "", text[at : last.start() if last else len(text)])
        at = last.end() if last else len(text)
    return at
