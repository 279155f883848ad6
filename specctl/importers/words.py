"""Shell text as commands and their words, from tree-sitter's syntax tree. Nothing is run."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from specctl.common import limits
from specctl.common.errors import InputError

# Stands for the `$` of a variable that is not set, or of a command's output. A `$` that was
# quoted stays as it is, so the two can be told apart later.
UNSET = "\ue000"

# The parser gets a copy of equal length in which these are replaced. Values come from the original.
_MASKS = (
    (r"\\[^'\s]|\\[ \t](?![ \t]*\n)", "__"),  # The grammar drops an escaped space,
    (r"\$(?![{(])", "_"),  # splits `$A:$B/c` in two,
    (r"(?<=[]}])#", "_"),  # and sees a comment in `{a}#b`.
    (r"`(?=[`#])|(?<=`)`", "_"),  # Code fences, comments in backticks
    (r"(?m)^((?:[^`\n]*+`[^`\n]*+`)*+[^`\n]*+)`", r"\1_"),  # and odd backticks open nothing.
    (r"(<[\w./:-]+)>", r"\1_"),  # A <placeholder> does not redirect into the next word.
    (r"\\([ \t]+)\n", "\\1\\\\\n"),  # Pasting often leaves spaces after a continuation,
    (r"[^\S\n]", " "),  # and spaces that do not break.
)
_UNQUOTED = re.compile(r"""\\\n|\\(.)|\$(\w+|[@*])|([^\\$'"]+|.)""")
_EXPANSIONS = {"expansion", "command_substitution", "arithmetic_expansion"}
_WHOLE = {*_EXPANSIONS, "string", "array", "heredoc_body"}
_ENDS = {";", ";;", ";&", ";;&", "&", "&&", "|", "|&", "||", "comment", "heredoc_body"}
_LONGEST = 1 << 20  # Variables that double each other would otherwise fill the memory.

Variables = Mapping[str, str | list[str]]


class Script:
    """The caller may change `variables` between commands."""

    def __init__(self, text: str, variables: Variables, size: int = 0) -> None:
        if text.replace("||", "").count("|") > limits.SCRIPT_PIPES:
            message = f"the script has more than the limit of {limits.SCRIPT_PIPES:,} pipes"
            raise InputError(message, "Paste the command.")
        self._text = self._masked = text + "\n\n"
        self._variables, self._size = variables, size
        for pattern, mask in _MASKS:
            self._masked = re.sub(pattern, mask, self._masked)
        parser = Parser(Language(tree_sitter_bash.language()))
        self.root = parser.parse(self._masked.encode("ascii", "replace")).root_node

    def commands(self, *nodes: Node) -> Iterator[list[str]]:
        """Those of every branch, in order. An array comes as `NAME=(`, its items and `)`."""
        words: list[str] = []
        at, is_open = 0, False
        for node in _pieces(nodes):
            start, end = self._span(node)
            # Not by the `command` nodes: after `a | b | c`, one may take in the next line.
            gap, at = self._masked[at:start].replace("\\\n", ""), end
            if words and (node.type in _ENDS or "\n" in gap):
                yield words
                words = []
            is_open = bool(is_open and words and not gap)
            if node.type == "heredoc_body":
                inner = Script(self._text[start:end], self._variables, self._size)
                with suppress(InputError):  # It may be a script, or prose.
                    yield from inner.commands(inner.root)
                self._size = inner._size
            elif node.type not in _ENDS:
                may_split = not (is_open and re.match(r"[A-Za-z_]\w*\+?=", words[-1]))
                for part in self._parts(node, may_split):
                    if part is not None:
                        words.append(words.pop() + part if is_open else part)
                    is_open = part is not None
        if words:
            yield words

    def _parts(self, node: Node, may_split: bool) -> Iterator[str | None]:
        """What a piece adds to the current word, with None where a word ends."""
        start, end = self._span(node)
        text = self._text[start:end]
        if node.type == "array":
            items = (word for line in self.commands(*node.named_children) for word in line)
            yield from ("(", *(part for item in (*items, ")") for part in (None, item)), None)
        elif node.type == "raw_string":
            yield text[1:-1]
        elif node.type == "string" and not node.children[-1].is_missing:
            array = re.fullmatch(r'"(?:\$\{(\w+)\[@\]\}|\$@)"', text)
            if array and isinstance(values := self._variables.get(array[1] or "@"), list):
                yield from (part for value in values for part in (None, self._counted(value)))
            else:
                yield self._quoted(node, start + 1, end - 1)
        elif node.type in ("regex", "extglob_pattern"):
            yield text
        elif node.type in _EXPANSIONS:
            yield from _fields(self._expanded(node), may_split)
        else:
            for escaped, name, plain in _UNQUOTED.findall(text):
                if plain in ("'", '"'):
                    line = self._text.count("\n", 0, start) + 1
                    message = f"a quote is never closed, or line {line} cannot be parsed"
                    raise InputError(message, "Check the quotes, or paste only the command.")
                value = self._value(name, name) if name else escaped or plain
                yield from _fields(value, may_split and not escaped)

    def _quoted(self, node: Node, at: int, end: int) -> str:
        """A stretch of a node, read as between double quotes."""

        def read(text: str) -> str:
            return re.sub(
                r'\\(["\\$`\n])|\$(\w+|[@*])',
                lambda found: found[1].strip("\n") if found[1] else self._value(found[2], found[2]),
                text,
            )

        text = ""
        for inner in _pieces(node.children, _EXPANSIONS):
            if inner.type in _EXPANSIONS:
                start, stop = self._span(inner)
                text, at = text + read(self._text[at:start]) + self._expanded(inner), stop
        return text + read(self._text[at:end])

    def _expanded(self, node: Node) -> str:
        start, end = self._span(node)
        text = self._text[start:end]
        form = re.fullmatch(r"(?s)\$\{(\w+)(?:\[[@*]\]|:?[-=]['\"]*(.*?)['\"]*)?\}", text)
        if form and form[2] is not None and not self._variables.get(form[1]):
            return self._quoted(node, start + form.start(2), start + form.end(2))
        spelling = f"({text[1:-1]})" if text[0] == "`" else text[1:]
        return self._value(form[1] if form else "PWD" if spelling == "(pwd)" else "", spelling)

    def _value(self, name: str, spelling: str) -> str:
        value = self._variables.get(name, UNSET + spelling)
        return self._counted(" ".join(value) if isinstance(value, list) else value)

    def _counted(self, value: str) -> str:
        self._size += len(value) + 1
        if self._size > _LONGEST:
            raise InputError("the script's variables expand without bound", "Paste the command.")
        return value

    def _span(self, node: Node) -> tuple[int, int]:
        """Without the space that some nodes start with."""
        text = self._masked[node.start_byte : node.end_byte]
        return node.end_byte - len(text.lstrip()), node.end_byte


def shown(text: object) -> str:
    return str(text).replace(UNSET, "$")


def _pieces(nodes: Iterable[Node], whole: set[str] = _WHOLE) -> Iterator[Node]:
    """The leaves in order, less redirections."""
    stack = list(nodes)[::-1]
    while stack:
        node = stack.pop()
        if node.type == "file_redirect":  # The grammar counts the words after it as destinations.
            stack += node.children_by_field_name("destination")[:0:-1]
        elif node.type in ("<<", "<<-", "heredoc_start", "heredoc_end", "herestring_redirect"):
            continue
        elif node.children and node.type not in whole:
            stack += node.children[::-1]
        elif node.end_byte > node.start_byte:
            yield node


def _fields(value: str, may_split: bool) -> list[str | None]:
    if not may_split or value.startswith(UNSET):
        return [value]
    return [None if part.isspace() else part for part in re.findall(r"\s+|\S+", value)]
