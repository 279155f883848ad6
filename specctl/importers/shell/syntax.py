"""A script's structure, from tree-sitter.

Its grammar misreads many valid words and redirections, such as `${A:-{"a": 1}}` and `?*' '?*`.
So it is shown only keywords and operators, with a numbered stand-in for all else.
"""

import re
from bisect import bisect_left
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from specctl.common import limits
from specctl.common.errors import InputError
from specctl.importers.shell.tokens import AFTER_COMMANDS, Token, Unclosed, tokens

_FIX = "Check its quotes and brackets, or paste only the command."


class Script:
    def __init__(self, text: str, name: str | None) -> None:
        """`name` is "" for the text being imported, and None for a string within a script."""
        self._name, self._length = name, len(text)
        self._breaks = [found.start() for found in re.finditer("\n", text)]
        try:
            self._tokens = list(tokens(text))
        except Unclosed as failure:
            message = f"A quote or bracket on {self._line(failure.at)} is never closed."
            raise InputError(message, _FIX) from None
        if sum(token.text in ("|", "|&", "!") for token in self._tokens) > limits.SCRIPT_PIPES:
            message = f"The script has more than the limit of {limits.SCRIPT_PIPES:,} pipes."
            raise InputError(message, "Paste only the command.")
        self._outline = self._outlined().encode()
        self.root = _parser().parse(self._outline).root_node
        if self.root.has_error:
            raise InputError(f"There is a shell syntax error on {self._line(self._fault())}.", _FIX)

    def tokens(self, *nodes: Node) -> list[Token]:
        """The words and redirections of these nodes."""
        names = b" ".join(self._outline[node.start_byte : node.end_byte] for node in nodes).split()
        return [self._tokens[int(name[1:])] for name in names if name[1:].isdigit()]

    def where(self, node: Node) -> str | None:
        found = self._name is not None and self.tokens(node)
        return self._line(found[0].start) if found else None

    def is_negation(self, node: Node) -> bool:
        return node.type == "command" and [t.kind for t in self.tokens(node)] == ["syntax"]

    def _outlined(self) -> str:
        outline = [""]
        for index, token in enumerate(self._tokens):
            follows_word = outline[-1][1:].isdigit()
            if (token.kind, token.text) == ("syntax", "!"):
                outline += [f"w{index}", "|"]  # The grammar has no `!` before a group.
            elif token.kind in ("syntax", "end"):
                # Without the `;`, the grammar can take the next line for more of a pipeline.
                ends_words = follows_word and token.text in ("\n", "do")
                outline += [";", token.text] if ends_words else [token.text]
            elif token.kind == "word" or outline[-1] not in (*AFTER_COMMANDS, ")"):
                outline.append(f"w{index}")
        return " ".join(outline) + "\n"

    def _fault(self) -> int:
        node = self.root
        while not node.is_error and (inner := [c for c in node.children if c.has_error]):
            node = inner[0]
        near = self.tokens(node) or self.tokens(node.parent or node)[-1:]
        return near[0].start if near else self._length

    def _line(self, at: int) -> str:
        line = f"line {bisect_left(self._breaks, at) + 1}"
        return line if self._name == "" else f"{line} of {self._name or 'a quoted command'}"


def pipelines(node: Node) -> list[tuple[str, list[Node]]]:
    """Each with the `&&` or `||` before it. The grammar groups them unlike a shell."""
    found: list[tuple[str, list[Node]]] = [("&&", [])]
    stack = [node]
    while stack:
        part = stack.pop()
        if part.type in ("list", "pipeline"):
            stack += part.children[::-1]
        elif part.type in ("&&", "||"):
            found.append((part.type, []))
        elif part.is_named:
            found[-1][1].append(part)
    return found


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))
