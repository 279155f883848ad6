"""Is each value under `serve` and `speculative` one that vLLM takes?"""

import json
import operator
import re
from collections.abc import Mapping
from typing import Any

from specctl.checks.view import CandidateView
from specctl.common.errors import closest, suggest
from specctl.common.findings import Finding, Findings, KeyPath, error, warning
from specctl.common.text import sentence
from specctl.experiment.setting import SERVED_NAME
from specctl.methods.flags import MANAGED_FLAGS, REPEATED_FLAGS, lookup, to_arguments
from specctl.methods.options import known, known_options, later_releases

Takes = Mapping[str, Any]  # as tools/vllm_types.py describes it

_BOUNDS = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "above"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "below"),
}
_SIZE = re.compile(r"\d+[KMGT]|\d+(\.\d+)?[kmgt]")
_JSON_FLAG = re.compile(r"^\w+(_config|_kwargs|_overrides|_mm_per_prompt)$")
_TRUTHS = "true false 1 0 1.0 0.0 yes no on off t f y n"
# specctl calculates with these itself, whichever vLLM it is.
_RECKONED = re.compile(
    r"(tensor|pipeline|data)_parallel_size|max_num_(seqs|batched_tokens)|gpu_memory_utilization"
)


def serve_values(view: CandidateView) -> Findings:
    for key, value in view.serve.items():
        name, _, inner = key.partition(".")
        takes = known("serve", view.version).get(name)
        if not takes or name in MANAGED_FLAGS:
            continue
        if inner or (isinstance(value, dict) and "keys" in takes):
            nested = {inner: value} if inner else value
            yield from _inside(view, name, nested, takes, view.at("serve", key))
        elif fix := _flag_fault(name, value, takes):
            for later in later_releases(view.version) if "choices" in takes else ():
                if value in known("serve", later).get(name, {}).get("choices", ()):
                    fix += f" vLLM {later} has `{value}`."
                    break
            yield _invalid(view, f"`{name}` cannot be {value!r}", fix, view.at("serve", key))


def json_flags(view: CandidateView) -> Findings:
    fix = "Write its keys as a YAML mapping, which specctl turns into JSON."
    for key, value in view.serve.items():
        if _JSON_FLAG.search(key) and key not in MANAGED_FLAGS and _is_broken_json(value):
            message = f"the value of `{key}` is not valid JSON"
            yield _invalid(view, message, fix, view.at("serve", key))


def served_names(view: CandidateView) -> Findings:
    """Only an export has them, so no boot would find a fault."""
    value = view.serve.get("served_model_name", SERVED_NAME)
    names = value if isinstance(value, list) else [value]
    if not (names and all(isinstance(name, str) and name.strip() for name in names)):
        message = f"`served_model_name` cannot be {value!r}."
        fix = "Give the name that your clients use, or a list of names. Put a number in quotes."
        yield error("invalid-value", message, fix, view.at("serve", "served_model_name"))


def _is_broken_json(value: object) -> bool:
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return False
    try:
        json.loads(value)
    except (ValueError, RecursionError):
        return True
    return False


def _inside(
    view: CandidateView, flag: str, nested: Mapping[str, Any], takes: Takes, at: KeyPath
) -> Findings:
    keys = takes.get("keys", "").split()
    for key, value in nested.items():
        if (first := key.partition(".")[0].removesuffix("+")) not in keys:
            yield _invalid(view, f"`{flag}` has no key `{first}`", suggest(first, keys), at)
        elif fix := _json_fault(value, takes["inner"].get(key, {})):
            yield _invalid(view, f"`{flag}.{key}` cannot be {value!r}", fix, at)


def speculative_values(view: CandidateView) -> Findings:
    for name, value in view.speculative.items() if view.ns else ():
        if fix := _json_fault(value, known("speculative", view.version).get(name, {})):
            yield _invalid(view, f"`{name}` cannot be {value!r}", fix, view.at("speculative", name))


def backend_names(view: CandidateView) -> Findings:
    serve, real = view.serve, known("backends", view.version)
    in_config = "attention_config" if "attention_config" in serve else "attention_config.backend"
    for name, at in (
        (serve.get("attention_backend"), view.at("serve", "attention_backend")),
        (lookup(serve, "attention_config.backend"), view.at("serve", in_config)),
        (
            view.speculative.get("attention_backend"),
            view.at("speculative", "attention_backend"),
        ),
    ):
        if isinstance(name, str) and name.upper() not in (*real, "AUTO", "NONE", ""):
            meant = closest(name.upper(), real)
            fix = f"Did you mean `{meant}`?" if meant else "Remove it, so that vLLM chooses one."
            fix = view.release_advice("backends", name.upper()) or fix
            yield _invalid(view, f"there is no attention backend `{name}`", fix, at)


def _invalid(view: CandidateView, message: str, fix: str, at: KeyPath) -> Finding:
    if _RECKONED.fullmatch(str(at[-1])):
        return error("invalid-value", sentence(message), fix, at)
    # An installed vLLM whose names are not its release's was changed, and may take more.
    is_stock = view.resolved.engine.options in (None, known_options(view.version))
    if view.version_is_known and is_stock:
        return error("invalid-value", f"In vLLM {view.version}, {message}.", fix, at)
    return warning("invalid-value", f"In the vLLM releases that specctl knows, {message}.", fix, at)


def _flag_fault(name: str, value: Any, takes: Takes) -> str | None:
    """The fix, if vLLM's parser would refuse the words that the value becomes."""
    kind = takes.get("type")
    if kind in ("bool", "switch"):
        return None if isinstance(value, bool) else "Give true or false."
    words = to_arguments({name: value})[1:] or ([value] if isinstance(value, str) else [])
    if kind == "list" or name in REPEATED_FLAGS:
        faults = (_number_fault(word, {"type": takes.get("of")}) for word in words)
        return next(filter(None, faults), None) if words else "Give one or more values."
    if kind == "json":
        is_text = len(words) == 1 and words[0].lstrip().startswith(("{", "None"))
        return None if is_text else "Give it a mapping of keys."
    if len(words) != 1:
        return _choice_fault("", takes) or "Give it one value."
    word = words[0]
    if takes.get("optional") and word in ("", "None"):
        return None
    if name == "max_model_len" and word.lower() == "auto":
        return None
    if kind == "size" and _SIZE.fullmatch(word):
        return None
    if takes.get("loose"):
        word = word.lower().replace("-", "_")
    return _choice_fault(word, takes) or _number_fault(word, takes)


def _json_fault(value: Any, takes: Takes) -> str | None:
    """The same for pydantic, which converts what it can."""
    kind = takes.get("type")
    if value is None:
        return None
    if kind == "bool":
        return None if str(value).lower() in _TRUTHS.split() else "Give true or false."
    if kind == "list":
        return None if isinstance(value, list) else "Give a list."
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    word = str(int(value) if is_whole and "choices" not in takes else value)
    return _choice_fault(word, takes) or _number_fault(word, takes)


def _choice_fault(word: str, takes: Takes) -> str | None:
    choices = [str(choice) for choice in takes.get("choices", ())]
    if not choices or word in choices:
        return None
    # No nearest match: float8 is nearest to float, and means something else.
    same = [choice for choice in choices if choice.lower() == word.lower()]
    return f"Write `{same[0]}`." if same else f"Choose from: {', '.join(choices)}."


def _number_fault(word: str, takes: Takes) -> str | None:
    if takes.get("type") not in ("int", "size", "float"):
        return None
    is_real = takes["type"] == "float"
    bounds = [(*_BOUNDS[key], takes[key]) for key in _BOUNDS if key in takes]
    try:
        number = float(word) if is_real else int(word)
    except ValueError:
        number = None
    if number is not None and all(holds(number, bound) for holds, _, bound in bounds):
        return None
    if is_real and takes.get("le") == 1:
        return "Give a fraction, such as 0.9."
    limits = " and ".join(f"{words} {bound:g}" for _, words, bound in bounds)
    return f"Give a {'' if is_real else 'whole '}number{f', {limits}' if limits else ''}."


CHECKS = (serve_values, json_flags, served_names, speculative_values, backend_names)
