"""One vLLM server as someone else described it: a model, flags and variables."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specctl.common.errors import InputError
from specctl.recipe import tree
from specctl.recipe.flags import flag_name
from specctl.recipe.source import read_text

_FLAG = re.compile(r"--?[A-Za-z]")
_SWITCH = re.compile(
    r"(no|enable|disable|trust|enforce|skip|allow)_|language_model_only|async_sched"
)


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
        flags: dict[str, Any] = {}
        for flag, values in _grouped(arguments):
            if flag is None or (
                _SWITCH.match(flag) and values and _value(values[0]) not in (True, False)
            ):
                self._take_model(values)
                values = []
            if flag and len(values) > 1 and not (self.model or "model" in flags):
                self._take_model([values.pop()])  # The model may follow the flags.
            if flag:
                parsed = [_value(value) for value in values]
                _set(flags, flag, parsed if len(parsed) > 1 else parsed[0] if parsed else True)
        if config := flags.pop("config", None):
            try:
                data = tree.parse(read_text(folder / str(config))).plain()
            except tree.YamlError as failure:
                raise InputError(
                    f"{config}:{failure.line}: {failure.message}", failure.fix
                ) from None
            self.take_config(data if isinstance(data, dict) else {})
        self.model = flags.pop("model", None) or self.model
        self.flags |= flags

    def take_config(self, config: Mapping[str, Any]) -> None:
        for key, value in config.items():
            if value is not None:
                _set(self.flags, flag_name(key), _value(value) if isinstance(value, str) else value)
        model = self.flags.pop("model", None)
        self.model = self.model or model

    def _take_model(self, words: list[str]) -> None:
        if self.model or len(words) > 1:
            fix = "Check its quotes and line continuations."
            raise InputError(f"the command has a stray word, `{words[-1][:40]}`", fix)
        self.model = words[0]


def _grouped(arguments: Sequence[str]) -> list[tuple[str | None, list[str]]]:
    groups: list[tuple[str | None, list[str]]] = []
    is_open = False
    for word in arguments:
        if re.fullmatch(r"-O[0-3]", word):
            word = f"--optimization-level={word[2]}"
        if _FLAG.match(word):
            name, equals, value = word.partition("=")
            name = "optimization_level" if name == "-O" else flag_name(name)
            groups.append((name, [value] if equals else []))
            is_open = not equals
        elif is_open:
            groups[-1][1].append(word)
        else:
            groups.append((None, [word]))
    return groups


def _set(flags: dict[str, Any], name: str, value: Any) -> None:
    if name.startswith("no_") and isinstance(value, bool):
        name, value = name.removeprefix("no_"), not value
    flags[name] = value


def _value(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        meant = tree.scalar(text)
        is_exact = str(meant).lower() == text.lower() or isinstance(meant, float)
        return meant if is_exact and meant is not None else text
    # JSON; Python's quotes; or JSON whose quotes the shell has eaten, which reads as YAML.
    for read in (json.loads, ast.literal_eval, _as_flow_mapping):
        try:
            return json.loads(json.dumps(read(text.strip())))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tree.YamlError):
            continue
    return text


def _as_flow_mapping(text: str) -> Any:
    return tree.parse(re.sub(r"([{,]\s*\w+):(?=\S)", r"\1: ", text)).plain()
