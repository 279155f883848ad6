"""`test`, `[[ ]]`, patterns and arithmetic. Each gives None where the text does not tell."""

import ast
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from specctl.importers.unknown import is_known, without_marks

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = {"=", "==", "!=", "=~", *_NUMERIC}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.not_,  # `!` is spelled `~` here, which binds as tightly.
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1),
}

Probe = Callable[[str, str], bool | None]  # answers a test such as `-f PATH` or `-v NAME`


def holds(words: Sequence[str], probe: Probe, is_extended: bool) -> bool | None:
    """In an extended test, the word after `==`, `!=` or `=~` is a pattern."""
    if len(words) == 3 and words[1] in _BINARY:
        return _compared(words[0], words[1], words[2], is_extended)
    if len(words) < 2:
        return is_filled("".join(words))
    for joint, decisive in (("||", True), ("-o", True), ("&&", False), ("-a", False)):
        if at := _outermost(words, joint):
            both = [holds(part, probe, is_extended) for part in (words[:at], words[at + 1 :])]
            return decisive if decisive in both else None if None in both else not decisive
    if words[0] == "!":
        return negated(holds(words[1:], probe, is_extended))
    if (words[0], words[-1]) == ("(", ")"):
        return holds(words[1:-1], probe, is_extended)
    if len(words) == 2 and words[0] in ("-n", "-z"):
        return is_filled(words[1]) if words[0] == "-n" else negated(is_filled(words[1]))
    if len(words) == 2 and re.fullmatch(r"-\w", words[0]):
        return probe(words[0], words[1])
    is_broken = len(words) == 2 and not is_extended and is_known("".join(words))
    return False if is_broken else None  # An empty variable without quotes breaks a test.


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def is_filled(text: str) -> bool | None:
    return True if without_marks(text) else None if text else False


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    if not is_known(text + pattern) or re.search(r"[@?*+!]\(|\[:", pattern):
        return None
    return fnmatchcase(text, pattern.replace("[^", "[!"))


def calculated(expression: str, value_of: Callable[[str], str]) -> int | None:
    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                result = number
            case ast.Name(name):
                result = int(re.fullmatch(r"\s*-?(0|[1-9]\d*)\s*", value_of(name))[0])  # type: ignore[index]
            case ast.UnaryOp(sign, operand):
                result = _ARITHMETIC[type(sign)](value(operand))
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
                result = _ARITHMETIC[type(sign)](value(left), value(right))
            case ast.BoolOp(joint, operands):
                result = (any if isinstance(joint, ast.Or) else all)(map(value, operands))
            case _:
                raise ValueError
        if abs(result) >= 2**63:
            raise ValueError
        return int(result)

    if re.search(r"[~#]|\+\+|--", expression):
        return None
    python = re.sub(r"!(?!=)", "~", expression).replace("&&", " and ").replace("||", " or ")
    try:
        with warnings.catch_warnings(action="ignore"):
            return value(ast.parse(" ".join(python.split()), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError, ZeroDivisionError, MemoryError):
        return None


def _outermost(words: Sequence[str], joint: str) -> int | None:
    depth = 0
    for at, word in enumerate(words[:-1]):
        depth += {"(": 1, ")": -1}.get(word, 0)
        if word == joint and at and not depth:
            return at
    return None


def _compared(left: str, sign: str, right: str, is_extended: bool) -> bool | None:
    if not is_known(left + right):
        return None
    if sign in _NUMERIC:
        numbers = [side.strip() or ("0" if is_extended else "") for side in (left, right)]
        if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})", number) for number in numbers):
            return bool(_NUMERIC[sign](*map(int, numbers)))
        return False if "" in numbers else None
    if sign == "=~":
        return _searched(left, right)
    is_equal = matches(left, right) if is_extended else left == right
    return negated(is_equal) if sign == "!=" else is_equal


def _searched(text: str, expression: str) -> bool | None:
    # POSIX classes are not Python's, and many or nested repeats could take for ever.
    if re.search(r"\[:|\)[*+{]|\\\w", expression) or len(re.findall("[*+{]", expression)) > 4:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(re.search(expression, text)) if len(text) < 100 else None
    except (re.error, OverflowError):
        return None
