"""A row's own sampling values, under vLLM's names and within its ranges."""

from collections.abc import Callable, Mapping
from typing import Any

_RANGES: dict[str, tuple[type, Callable[[float], bool]]] = {
    "temperature": (float, lambda value: 0 <= value <= 2),
    "top_p": (float, lambda value: 0 < value <= 1),
    "top_k": (int, lambda value: -1 <= value < 2**31),
    "min_p": (float, lambda value: 0 <= value <= 1),
    "repetition_penalty": (float, lambda value: 0 < value < 100),
    "presence_penalty": (float, lambda value: -2 <= value <= 2),
    "frequency_penalty": (float, lambda value: -2 <= value <= 2),
    "seed": (int, lambda value: -(2**63) <= value < 2**63),
    "max_tokens": (int, lambda value: 1 <= value < 2**31),
}
# A later one wins, as `max_completion_tokens` does in vLLM.
_LENGTHS = ("max_new_tokens", "max_output_tokens", "max_completion_tokens")
SAMPLING_SPELLINGS = {name: name for name in _RANGES} | dict.fromkeys(_LENGTHS, "max_tokens")


def sampling_of(fields: Mapping[str, Any], left_out: set[str]) -> dict[str, Any]:
    sampling = {}
    for spelling in filter(fields.__contains__, SAMPLING_SPELLINGS):
        name = SAMPLING_SPELLINGS[spelling]
        if (value := _valid(name, fields[spelling])) is None:
            left_out.add(f"`{spelling}` that is no number in vLLM's range")
        else:
            sampling[name] = value
    return sampling


def is_sampling(values: Mapping[str, Any]) -> bool:
    return all(
        name in _RANGES and _valid(name, one) == one is not None for name, one in values.items()
    )


def _valid(name: str, given: Any) -> float | None:
    kind, is_in_range = _RANGES[name]
    try:
        text = str(given).strip()
        number = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return None
    return kind(number) if is_in_range(number) and kind(number) == number else None
