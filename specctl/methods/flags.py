"""`serve` mappings, and the command-line arguments that they stand for."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from specctl.methods.checkpoint import positive
from specctl.methods.options import known

_SPECULATION = (
    "Use `method`, `draft`, `n` and `speculative`, so that specctl can leave them out of the "
    "baseline."
)
_SOCKET = "Remove it. specctl talks to the server over a private Unix socket."
# Flags that specctl sets, or cannot work with, and what to do instead.
MANAGED_FLAGS = {
    **dict.fromkeys(("speculative_config", "spec_method", "spec_model"), _SPECULATION),
    **dict.fromkeys(("spec_tokens", "num_speculative_tokens", "speculative_model"), _SPECULATION),
    **dict.fromkeys(("host", "port", "uds", "ssl_keyfile", "ssl_certfile"), _SOCKET),
    "headless": "A headless node is only part of a server. Give that server's URL under `servers`.",
    "model": "Use the top-level `model`.",
    "revision": "Write `model: NAME@REVISION`.",
    "disable_log_stats": "Remove it. specctl needs vLLM's counters to measure acceptance.",
    "config": "Bring its flags into the recipe with `specctl import FILE`.",
    "per_request_spec_decode_metrics": (
        "Remove it. vLLM refuses it for the baseline, which does not speculate."
    ),
}
# Each value needs the flag again. Of any other flag that is repeated, vLLM takes the last.
REPEATED_FLAGS = ("middleware",)
# Under `serve`, these are far likelier a recipe's keys, wrongly indented, than short for a flag.
_RECIPE_KEYS = ("n", "load")


def flag_name(spelling: str) -> str:
    """`--tensor-parallel-size`, `-tp` or `tensor-parallel` as `tensor_parallel_size`.

    A dotted tail is kept, and so is a leading `no_`.
    """
    head, dot, tail = spelling.strip().lstrip("-").partition(".")
    head = head.lower().replace("-", "_")
    negation = "no_" if head.startswith("no_") else ""
    if spelling not in _RECIPE_KEYS:
        head = known("short", None).get(head) or negation + _whole(head.removeprefix(negation))
    return head + dot + tail


def _whole(start: str) -> str:
    """vLLM takes any unambiguous start of a flag."""
    if start in known("serve", None):
        return start
    flags = flags_starting(start, known("serve", None))
    return flags[0] if len(flags) == 1 else start


def is_flag(spelling: str) -> bool:
    """Whether some release of `vllm serve` has it."""
    return flag_name(spelling).removeprefix("no_").partition(".")[0] in known("serve", None)


def flags_starting(start: str, flags: Iterable[str]) -> list[str]:
    return sorted(flag for flag in flags if flag.startswith(start))


def to_arguments(serve: Mapping[str, Any]) -> list[str]:
    arguments: list[str] = []
    for name, value in serve.items():
        head, dot, tail = name.partition(".")
        flag = head.replace("_", "-") + dot + tail
        if dot or not isinstance(value, bool | list):
            text = _as_text(value)
            looks_like_flag = isinstance(value, str) and text.startswith("-")
            arguments += [f"--{flag}={text}"] if looks_like_flag else [f"--{flag}", text]
        elif isinstance(value, list) and name in REPEATED_FLAGS:
            arguments += [word for item in value for word in (f"--{flag}", _as_text(item))]
        elif isinstance(value, list):
            arguments += [f"--{flag}", *map(_as_text, value)]
        elif value or known("serve", None).get(name) != {"type": "switch"}:  # It has no --no- form.
            arguments.append(f"--{flag}" if value else f"--no-{flag}")
    return arguments


def replaced_flags(serve: Mapping[str, Any]) -> dict[str, str]:
    """Each with its first dotted key. vLLM makes one JSON of those, in place of the flag's own."""
    first_dotted = {key.partition(".")[0]: key for key in reversed([*serve]) if "." in key}
    return {name: first_dotted[name] for name in serve if name in first_dotted}


def lookup(serve: Mapping[str, Any], dotted: str) -> Any:
    """A value of a JSON flag, whether it was written dotted or nested."""
    head, _, tail = dotted.partition(".")
    nested = None if head in replaced_flags(serve) else serve.get(head)
    return serve.get(dotted, nested.get(tail) if isinstance(nested, dict) else None)


def whole_number(serve: Mapping[str, Any], name: str) -> int | None:
    """A positive count, also in vLLM's short forms: `8k` is 8000 and `8K` is 8192."""
    text = str(serve.get(name))
    units = {"k": 10**3, "m": 10**6, "g": 10**9, "K": 2**10, "M": 2**20, "G": 2**30}
    unit = units.get(text[-1:])
    try:
        number = int(float(text[:-1]) * unit) if unit else int(text)
    except (ValueError, OverflowError):
        return None
    return positive(number)


def parallel_size(serve: Mapping[str, Any], kind: str) -> int:
    return whole_number(serve, f"{kind}_parallel_size") or 1


def gpus_needed(serve: Mapping[str, Any]) -> int:
    total = 1
    for kind in ("tensor", "pipeline", "data", "prefill_context"):
        total *= parallel_size(serve, kind)
    return total


def local_files(serve: Mapping[str, Any]) -> dict[str, str]:
    """The flags that name a file beside the recipe. An absolute path is the engine's own."""
    return {
        name: value
        for name, value in serve.items()
        if isinstance(value, str) and value.startswith(("./", "../", "~/"))
    }


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
