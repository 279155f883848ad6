"""One vLLM server as someone else described it: a model, flags and variables."""

import ast
import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specctl.common import paths
from specctl.common.errors import InputError
from specctl.importers.words import UNSET, shown
from specctl.methods.flags import flag_name
from specctl.recipe import tree
from specctl.recipe.source import read_text

_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")
_SWITCH = re.compile(
    r"(no|enable|disable(?!_access_log_for)|trust|enforce|skip|allow)_\w*|"
    r"language_model_only|async_scheduling"
)
_ALWAYS_TEXT = ("model", "revision", "config")

Group = tuple[str | None, list[str]]  # a flag and its values, or None and a word of its own


@dataclass
class Server:
    model: str | None = None
    image: str | None = None
    engine: str | None = None
    hardware: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    alternatives: dict[str, dict[str, Any]] = field(default_factory=dict)  # flags, by candidate
    dropped: list[str] = field(default_factory=list)

    def take_arguments(self, arguments: Sequence[str], folder: Path = Path()) -> None:
        """Later flags win, and all of them win over a --config file, as in vLLM."""
        groups = _grouped(arguments)
        for flag, values in groups:
            if flag in (None, "model") and values:
                self._take_model(values)
        for flag, values in groups:
            if flag == "config" and values:
                self._take_config_file(values[0], folder)
        # The model may follow a flag's value.
        self.model = self.model or next((v.pop() for _, v in reversed(groups) if len(v) > 1), None)
        for flag, values in groups:
            if flag and flag not in ("model", "config"):
                parsed = [_value(flag, value) for value in values]
                self._set(flag, parsed if len(parsed) > 1 else parsed[0] if parsed else True)

    def take_config(self, config: Mapping[str, Any]) -> None:
        for key, value in config.items():
            if value not in (None, []):
                flag = _full_name(key)
                self._set(flag, _value(flag, value) if isinstance(value, str) else value)
        model = self.flags.pop("model", None)
        self.model = self.model or (model if isinstance(model, str) else None)

    def _take_config_file(self, name: str, folder: Path) -> None:
        beside = paths.absolute(name, folder)
        path = beside if os.path.isfile(beside) else paths.absolute(name, Path())  # noqa: PTH113
        if not os.path.isfile(path):  # noqa: PTH113
            raise InputError(f"there is no --config file {shown(name)}", "Run this in its folder.")
        try:
            data = tree.parse(read_text(path)).plain()
        except tree.YamlError as failure:
            raise InputError(f"{name}:{failure.line}: {failure.message}", failure.fix) from None
        if not isinstance(data, dict):
            raise InputError(f"{name} is not a set of flags", "Write `flag: value` on each line.")
        self.take_config(data)

    def _take_model(self, words: list[str]) -> None:
        if self.model and words[0].startswith(UNSET):
            self.dropped.append(f"{shown(words[0])}: it is not set")
        elif self.model or len(words) > 1:
            fix = "Check its quotes and line continuations."
            raise InputError(f"the command has a stray word, `{shown(words[-1])[:40]}`", fix)
        else:
            self.model = words[0]

    def _set(self, name: str, value: Any) -> None:
        if name.startswith("no_") and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        if name.endswith("+") and name in self.flags:  # vLLM's way to append to a list
            value = f"{self.flags[name]},{value}"
        self.flags[name] = value


def _grouped(arguments: Sequence[str]) -> list[Group]:
    groups: list[Group] = []
    for word in arguments:
        flag, values = groups[-1] if groups else (None, [])
        if flag and "." in flag and not values:
            values.append(word)  # A dotted flag takes the next word, even `-rms_norm`.
        elif _FLAG.match(word):
            name, equals, value = re.sub(r"^-O=?(?=\d$)", "-O=", word).partition("=")
            groups.append((_full_name(name), [value] if equals else []))
            if equals:
                groups.append((None, []))
        elif flag and _takes(flag, values, word):
            values.append(word)
        else:
            groups.append((None, [word]))
    return groups


def _takes(flag: str, values: list[str], word: str) -> bool:
    if _SWITCH.fullmatch(flag):
        return not values and word.lower() in ("true", "false")
    is_last = "." in flag or flag in _ALWAYS_TEXT or word.startswith(UNSET)
    return not (values and (is_last or values[0].startswith("{")))


def _full_name(spelling: str) -> str:
    return "optimization_level" if spelling == "-O" else flag_name(spelling)


def _value(flag: str, text: str) -> Any:
    """A number, truth value or mapping, but only if vLLM would get the same from it."""
    if flag in _ALWAYS_TEXT or flag.endswith("+"):
        return text
    # A list under `serve` stands for several words, so JSON's list stays text there.
    if text.lstrip().startswith(("{", "[") if "." in flag else "{"):
        return _structure(text)
    meant = tree.scalar(text)
    if isinstance(meant, bool):
        return meant if text.lower() in ("true", "false") else text
    is_exact = str(meant) == text or (isinstance(meant, float) and re.fullmatch(r"0?\.\d+", text))
    return meant if is_exact else text


def _structure(text: str) -> Any:
    """JSON; Python's quotes; or JSON whose quotes a shell has eaten, or has left escaped."""
    for read in (json.loads, _as_python, _as_flow_mapping):
        try:
            return json.loads(json.dumps(read(text.strip()), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tree.YamlError):
            continue
    return text


def _as_python(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text)


def _as_flow_mapping(text: str) -> Any:
    text = text.replace('\\"', '"').replace("\\\n", " ")
    if not re.match(r"""\{\s*["']?[\w-]+["']?\s*:""", text):
        raise ValueError("it is text in braces, such as a template")
    return tree.parse(re.sub(r"([{,]\s*\w+):(?=\S)", r"\1: ", text)).plain()
