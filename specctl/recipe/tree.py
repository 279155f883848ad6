"""YAML read into a tree that remembers each value's line and its text as typed."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader
from ruamel.yaml.representer import RoundTripRepresenter

from specctl.common import limits
from specctl.common.codes import Code
from specctl.common.findings import KeyPath

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False, "yes": True, "no": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]{1,3})?")
_CODE_FENCE = re.compile(r"(?s)\A((?:[^\S\n]*+\n)*+)```[\w-]*+[^\S\n]*+(\n(?:.*\n)?)```\s*\Z")
# A line's indent, dash and key, with the spaces after them.
_LEAD = re.compile(r"(?m)^[ \xa0]*(-[ \xa0]+)?([\w.-]+[ \xa0]*:[ \xa0]+)?")


class YamlError(Exception):
    def __init__(
        self, message: str, fix: str, line: int | None, code: Code = "yaml-syntax"
    ) -> None:
        super().__init__(message)
        self.message, self.fix, self.line, self.code = message, fix, line, code


@dataclass
class Node:
    value: Any  # dict[str, Node], list[Node] or a scalar
    line: int | None = None
    typed: str | None = None  # an unquoted scalar's text

    @property
    def entries(self) -> dict[str, "Node"]:
        """Those of a mapping. Any other value has none."""
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list["Node"]:
        """Those of a list. Any other value stands for a list of itself."""
        return self.value if isinstance(self.value, list) else [self]

    def plain(self, as_typed: bool = False) -> Any:
        """With `as_typed`, every scalar but null is text, as arguments and variables are."""
        if isinstance(self.value, dict):
            return {key: child.plain(as_typed) for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain(as_typed) for child in self.value]
        return self.typed if as_typed and self.typed and self.value is not None else self.value

    def on_line(self, line: int | None) -> "Node":
        """Moves it, with all that it holds."""
        self.line = line
        for child in self.value if isinstance(self.value, list) else self.entries.values():
            child.on_line(line)
        return self

    def along(self, path: KeyPath) -> list["Node"]:
        """The nodes on a path, as far as it exists."""
        if not path or not isinstance(self.value, dict | list):
            return []
        try:
            child: Node = self.value[path[0]]  # type: ignore[index]
        except (KeyError, IndexError, TypeError):
            return []
        return [child, *child.along(path[1:])]


def parse(
    text: str, stand_in: Callable[[YamlError], object] | None = None, lines_before: int = 0
) -> Node:
    """The one document in `text`. Raises YamlError.

    `stand_in` is for other programs' files, of which only parts are used. It gives what takes the
    place of a faulty value, so that the rest can still be read.
    """
    text, converter = _as_meant(text), _Converter(stand_in)
    try:
        documents = [converter.convert(root) for root in _composed(text, lines_before)]
    except MaxDepthExceededError:
        raise _too_deep(None) from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as failure:
        raise _explain(failure, [""] * lines_before + text.split("\n")) from None
    documents = [document for document in documents if document.value is not None]
    if len(documents) > 1:
        fix = "Move it to a file of its own."
        raise YamlError("A second YAML document starts here.", fix, documents[1].line)
    return documents[0] if documents else Node(None)


def dump(data: Any) -> str:
    """YAML that `parse`, and any other reader, reads back as `data`."""
    yaml = YAML()
    yaml.Representer = _Representer
    yaml.width = 1_000_000
    yaml.indent(mapping=2, sequence=4, offset=2)
    out = io.StringIO()
    yaml.dump(data, out)
    return out.getvalue()


def scalar(text: str) -> Any:
    """What an unquoted scalar means. Dates, `010` and `1:30` stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    return float(text) if _FLOAT.fullmatch(text) and math.isfinite(float(text)) else text


def unfenced(text: str) -> str:
    """Without the Markdown code fence around it, if any. Every line keeps its number."""
    return _CODE_FENCE.sub(r"\1\2", text)


@lru_cache(64)
def _composed(text: str, lines_before: int) -> list[nodes.Node]:
    """Parsing is slow, and one command reads the same lock several times."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = limits.RECIPE_DEPTH
    yaml.Reader = Reader
    yaml.reader.line = lines_before
    return list(yaml.compose_all(text))


def _as_meant(text: str) -> str:
    """Undo what copying from a page adds. Every line keeps its number."""
    text = unfenced(text)
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs; YAML may not.
        text = re.sub(r"(?m)^\t+", lambda tabs: " " * len(tabs[0]), text)
    return _LEAD.sub(lambda lead: lead[0].replace("\xa0", " "), text)


class _Converter:
    """Counts values as it goes, since aliases can make a small file a huge tree."""

    def __init__(self, stand_in: Callable[[YamlError], object] | None) -> None:
        self.values = 0
        self._stand_in = stand_in

    def convert(self, node: nodes.Node, depth: int = 0) -> Node:
        line = node.start_mark.line + 1
        self.values += 1 + (len(node.value) // 100 if isinstance(node.value, str) else 0)
        if self.values > limits.RECIPE_VALUES:
            message = f"The file expands to more than the limit of {limits.RECIPE_VALUES:,} values."
            raise YamlError(message, "Use fewer values and aliases.", line, "limit-exceeded")
        if depth > limits.RECIPE_DEPTH:
            raise _too_deep(line)
        if not re.fullmatch(r"tag:yaml.org,2002:\w+", str(node.tag)):
            message = f"The tag `{node.tag}` is not supported."
            return self._faulty(YamlError(message, "Remove the tag.", line))
        if isinstance(node, nodes.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, nodes.SequenceNode):
            return Node([self.convert(item, depth + 1) for item in node.value], line)
        if node.style:  # type: ignore[attr-defined]
            return Node(_whole_characters(node.value), line)
        if re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value):
            message = "The value is in curly quotes, which YAML treats as part of the text."
            return self._faulty(YamlError(message, "Use straight quotes.", line))
        return Node(scalar(node.value), line, node.value)

    def _mapping(self, node: nodes.MappingNode, depth: int) -> Node:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, nodes.ScalarNode):
                message = "YAML reads this line as having a list or a mapping for a key."
                return self._faulty(YamlError(message, "Put the value in quotes.", line))
            self.values += len(key.value) // 100
            name, child = _whole_characters(key.value), self.convert(value, depth + 1)
            child.line = line
            if name == "<<" and not key.style:
                for source in child.items:
                    if not isinstance(source.value, dict):
                        fix = "Give it the alias of a mapping, as in `<<: *base`."
                        raise YamlError("`<<` can merge only a mapping.", fix, line)
                    merged = {**source.value, **merged}
            elif name in own and not (self._stand_in and own[name].plain() == child.plain()):
                message = f"`{name}` is given twice, on lines {own[name].line} and {line}."
                fault = YamlError(message, "Keep one of them.", line, "duplicate-key")
                own[name] = self._faulty(fault)
            else:
                own[name] = child
        return Node({**merged, **own}, node.start_mark.line + 1)

    def _faulty(self, fault: YamlError) -> Node:
        if self._stand_in is None:
            raise fault
        return Node(self._stand_in(fault), fault.line)


def _whole_characters(text: str) -> str:
    # JSON writes a character beyond U+FFFF as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _too_deep(line: int | None) -> YamlError:
    message = f"The file nests deeper than the limit of {limits.RECIPE_DEPTH} levels."
    return YamlError(
        message, "Flatten it, and check that no alias contains itself.", line, "limit-exceeded"
    )


def _explain(failure: Exception, lines: list[str]) -> YamlError:
    if not isinstance(failure, MarkedYAMLError) or failure.problem_mark is None:
        problem = str(failure).partition("\n")[0]
        return YamlError(f"The file is not YAML: {problem}.", "Save it as plain text.", None)
    line = min(failure.problem_mark.line + 1, len(lines))
    if "\t" in lines[line - 1]:
        message = "This line has a tab where YAML needs spaces."
        return YamlError(message, "Replace it with spaces.", line)
    start = failure.context_mark.line + 1 if failure.context_mark else line
    context = f" ({failure.context}, from line {start})" if start != line else ""
    fix = "Check the indentation and brackets. Quote a value that has `: ` or starts with a symbol."
    return YamlError(f"The file is not valid YAML: {failure.problem}{context}.", fix, line)


class _Representer(RoundTripRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def _text(self, text: str) -> Any:
        misread = not isinstance(scalar(text), str) or text.lower() in ("on", "off", "<<")
        is_plain = not misread and text.isprintable() and not re.match("[0-9\u2018\u201c]", text)
        style = None if is_plain else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def _list(self, items: list[Any]) -> Any:
        inline = all(isinstance(item, int | float) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=inline)


_Representer.add_representer(str, _Representer._text)
_Representer.add_representer(list, _Representer._list)
