"""One vLLM server as someone else described it: a model, flags and variables."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from specctl.common.errors import InputError
from specctl.importers.documents import documents_in, require_sound
from specctl.importers.launch import Place
from specctl.importers.notes import left_out
from specctl.importers.unknown import first_unknown, is_known, is_mark, shown, without_unset
from specctl.methods.flags import REPEATED_FLAGS, flag_name
from specctl.methods.options import known
from specctl.recipe import tree

SPECULATION = re.compile(
    r"(?i)speculative[-_](config|model|tokens)|--spec[-_](method|model|tokens)|(?<![\w-])-sc\b"
)
_FLAG = re.compile(r"--?[A-Za-z][\w.+-]*(=|$)")
_SWITCH = re.compile(
    r"(no|enable|disable(?!_access_log_for)|trust|enforce|skip|allow)_\w*|"
    r"language_model_only|async_scheduling"
)
# As a word processor or a web page leaves quotes and dashes.
_TYPOGRAPHIC = re.compile(r"(--?[\w.-]+=)?[\u2018\u201c]|[\u2013\u2014][a-z]")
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
    alternatives: dict[str, "Server"] = field(default_factory=dict)  # what each candidate adds
    volumes: list[str] = field(default_factory=list)  # their places in the container
    notes: list[str] = field(default_factory=list)  # what was left out or assumed

    def leave_out(self, what: str, why: str, fix: str = "") -> None:
        self.notes.append(left_out(what, why, fix))

    @property
    def speculates(self) -> bool:
        return bool(self.alternatives or any(SPECULATION.search(f"--{f}") for f in self.flags))

    def take_arguments(self, arguments: Sequence[str], place: Place | None = None) -> None:
        """Later flags win, and all of them win over a --config file, as in vLLM."""
        for word in filter(_TYPOGRAPHIC.match, arguments):
            message = f"`{shown(word)[:40]}` has a curly quote or a long dash."
            raise InputError(message, "A shell reads it as text. Retype it as ', \" or --.")
        groups = grouped(arguments)
        own = [values for flag, values in groups if flag in (None, "model") and values]
        for values in sorted(own, key=lambda values: is_mark(values[0])):
            self._take_model(values)
        for flag, values in groups:
            if flag == "config" and values:
                self._take_config_file(values[0], place or Place(Path()))
        # The model may follow a flag's value.
        self.model = self.model or next((v.pop() for _, v in reversed(groups) if len(v) > 1), None)
        for flag, values in groups:
            if flag and flag not in ("model", "config"):
                parsed = [_value(flag, value) for value in values]
                self._set(flag, parsed if len(parsed) > 1 else parsed[0] if parsed else True)

    def take_config(self, config: Mapping[str, Any]) -> None:
        require_sound(config)
        for key, value in config.items():
            if value not in (None, []):
                flag = _full_name(key)
                self._set(flag, _value(flag, value) if isinstance(value, str) else value)
        model = self.flags.pop("model", None)
        self.model = self.model or (model if isinstance(model, str) else None)

    def _take_config_file(self, name: str, place: Place) -> None:
        text = place.read(name, anywhere=True)
        if text is None:
            fix = "Run specctl in the folder that has it, or import that file itself."
            raise InputError(f"There is no --config file {shown(name)}.", fix)
        if not is_known(without_unset(text)):
            message = (
                f"The file {shown(name)} holds {first_unknown(without_unset(text))}, which is not "
                "known."
            )
            raise InputError(message, "Import that file itself, once it is written.")
        documents = list(documents_in(text, shown(name)).values())
        if len(documents) != 1 or not isinstance(documents[0].value, dict):
            fix = "Write `flag: value` on each line."
            raise InputError(f"The file {shown(name)} is not a YAML mapping of flags.", fix)
        self.take_config(documents[0].plain())

    def _take_model(self, words: list[str]) -> None:
        word = words[-1]
        if is_mark(word) and SPECULATION.search(shown(word)):
            fix = "Give that variable, as in `specctl import NAME=VALUE FILE`."
            raise InputError(f"The server may speculate, but {shown(word)} is not known.", fix)
        if self.model and is_mark(word):
            why = "it is not known" if without_unset(word) else "it is not set"
            self.leave_out(shown(word), why)
        elif self.model or len(words) > 1:
            fix = "Check its quotes and line continuations."
            if re.match(r"--[\w.-]+\s", word):
                fix = "A flag and its value are two items of a list, or one with `=` between them."
            raise InputError(f"The command has a stray word, `{shown(word)[:40]}`.", fix)
        else:
            self.model = word

    def _set(self, name: str, value: Any) -> None:
        if name.startswith("no_") and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        if name.endswith("+") and name in self.flags:  # vLLM's way to append to a list
            value = f"{self.flags[name]},{value}"
        if name in REPEATED_FLAGS and name in self.flags:
            earlier = self.flags[name]
            value = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
        self.flags[name] = value


def grouped(arguments: Sequence[str]) -> list[Group]:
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
        elif word:  # `"$EXTRA"` leaves an empty one.
            groups.append((None, [word]))
    return groups


def _takes(flag: str, values: list[str], word: str) -> bool:
    takes = known("serve", None).get(flag.removeprefix("no_"), {})
    kind = takes.get("type") or ("choice" if "choices" in takes else None)
    if kind in ("bool", "switch") or (not kind and _SWITCH.fullmatch(flag)):
        return not values and word.lower() in ("true", "false")
    is_single = "." in flag or flag in _ALWAYS_TEXT or kind not in (None, "list")
    return not (values and (is_single or is_mark(word) or values[0].startswith("{")))


def _full_name(spelling: str) -> str:
    return "optimization_level" if spelling == "-O" else flag_name(spelling)


def _value(flag: str, text: str) -> Any:
    """A number, truth value or mapping, but only if vLLM would get the same from it."""
    if flag in (*_ALWAYS_TEXT, "served_model_name") or flag.endswith("+") or not is_known(text):
        return text
    # A list under `serve` stands for several words, so JSON's list stays text there.
    if text.lstrip().startswith(("{", "[") if "." in flag else "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(json.dumps(json.loads(text), allow_nan=False))
    meant = tree.scalar(text)
    if isinstance(meant, bool):
        return meant if text.lower() in ("true", "false") else text
    is_exact = str(meant) == text or (isinstance(meant, float) and re.fullmatch(r"0?\.\d+", text))
    return meant if is_exact else text
