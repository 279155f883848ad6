"""The graphs that vLLM captures, so that a step need not launch its kernels one by one."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, Literal

from packaging.version import Version

from specctl.methods import versions
from specctl.methods.checkpoint import positive
from specctl.methods.flags import lookup, whole_number
from specctl.methods.hardware import Card, Platform

LIMIT_FLAG = "max_cudagraph_capture_size"
SIZES_FLAG = "cudagraph_capture_sizes"

_ANY_BUDGET = 2**17  # above every real graph size
SMALLEST_DEFAULT = 512  # tokens in vLLM's largest graph, on any GPU

_LARGER_ON = ("B200", "B300")
_SPLIT_SIZES = "decode_cudagraph_capture"  # from 0.35, in several keys that count requests


def graph_mode(serve: Mapping[str, Any]) -> Literal["none", "piecewise", "full"]:
    level = str(serve.get("optimization_level"))
    by_level = {"0": "NONE", "1": "PIECEWISE"}.get(level, "FULL")
    mode = str(lookup(serve, "compilation_config.cudagraph_mode") or by_level).upper()
    if serve.get("enforce_eager") or mode == "NONE":
        return "none"
    return "piecewise" if mode == "PIECEWISE" else "full"


def stated_limit(serve: Mapping[str, Any]) -> int | None:
    nested = positive(lookup(serve, f"compilation_config.{LIMIT_FLAG}"))
    return whole_number(serve, LIMIT_FLAG) or nested


def listed_sizes(serve: Mapping[str, Any]) -> list[int]:
    return _counts(serve.get(SIZES_FLAG) or lookup(serve, f"compilation_config.{SIZES_FLAG}"))


def limit_is_listed(serve: Mapping[str, Any]) -> bool | None:
    limit, sizes = stated_limit(serve), listed_sizes(serve)
    return limit in sizes if limit and sizes else None


def captured_sizes(serve: Mapping[str, Any], n: int = 0) -> list[int]:
    """The sizes in tokens, after vLLM's `_set_cudagraph_sizes`.

    Give `n` only where vLLM rounds them up to multiples of N+1, which drops those that then exceed
    the largest. Without a stated limit, the list includes sizes that only later releases add.
    """
    step, budget = n + 1, whole_number(serve, "max_num_batched_tokens") or _ANY_BUDGET
    sequences = whole_number(serve, "max_num_seqs") or SMALLEST_DEFAULT
    sizes = listed_sizes(serve)
    if not sizes:
        limit = min(stated_limit(serve) or min(2 * sequences * step, SMALLEST_DEFAULT), budget)
        sizes = [*_grid(limit), budget]
        if serve.get("performance_mode") == "interactivity":
            sizes += range(1, 33)
        if not stated_limit(serve):
            sizes += [count * step for count in (*_grid(sequences), sequences)]
        sizes = [size for size in sizes if size <= limit]
    largest = max((size for size in sizes if size <= budget), default=0)
    rounded = {-(-size // step) * step for size in sizes}
    return sorted(size for size in rounded if size <= largest) or [step] * (step <= largest)


def batches_in_full_graphs(
    serve: Mapping[str, Any], n: int, steps: Sequence[int], version: Version | None
) -> set[int]:
    """The batch sizes to which the V2 runner gives a full graph, in `SCHEDULE_MISSES_GRAPHS`.

    `steps` has the tokens of one request's step at each batch size, from 1 to `max_num_seqs`.
    """
    limit = stated_limit(serve) or min(2 * len(steps) * (n + 1), SMALLEST_DEFAULT)
    sizes = captured_sizes({**serve, LIMIT_FLAG: limit})
    widest = {step: batch for batch, step in enumerate(steps, 1)}
    if has_default_graphs(serve) and version in versions.DEFAULT_GRAPHS_FOLLOW_N:
        added = (count * step for step, most in widest.items() for count in (*_grid(most), most))
        budget = whole_number(serve, "max_num_batched_tokens") or _ANY_BUDGET
        sizes += [size for size in added if size <= min(limit, budget)]
    largest = max(sizes, default=0)
    rounded = ((-(-size // step) * step, step) for size in sizes for step in widest)
    graphs = {(size, step) for size, step in rounded if size <= min(largest, len(steps) * step)}
    is_hidden = version in versions.PIECEWISE_HIDES_FULL and "DECODE_ONLY" not in str(serve).upper()
    offered = [*sorted([*(size for size, _ in graphs), *sizes * is_hidden]), inf]
    nearest = ((offered[bisect_left(offered, b * step)], step) for b, step in enumerate(steps, 1))
    return {batch for batch, graph in enumerate(nearest, 1) if graph in graphs}


def largest_stated_graph(serve: Mapping[str, Any], n: int = 0) -> int | None:
    """None if the recipe leaves the sizes to vLLM."""
    is_stated = (stated_limit(serve) or listed_sizes(serve)) and _SPLIT_SIZES not in str(serve)
    return max(captured_sizes(serve, n), default=0) if is_stated else None


def has_default_graphs(serve: Mapping[str, Any]) -> bool:
    """Whether graphs are on, and the recipe leaves their sizes to vLLM."""
    is_opaque = isinstance(serve.get("compilation_config"), str)
    names_sizes = any(key in str(serve) for key in ("cudagraph_capture", "compile_sizes"))
    return graph_mode(serve) != "none" and not (names_sizes or is_opaque)


def largest_graph(
    serve: Mapping[str, Any], platform: Platform | None, card: Card | None, version: Version | None
) -> int | None:
    """The most tokens that a step can have and still run in a graph; None if that is not known."""
    if platform == "cpu" or graph_mode(serve) == "none" or _SPLIT_SIZES in str(serve):
        return None
    if isinstance(serve.get("compilation_config"), str):
        return None
    if stated := largest_stated_graph(serve):
        return stated
    may_be_larger = card.name in _LARGER_ON if card else platform != "rocm"
    if not may_be_larger or version in versions.GRAPHS_END_AT_512:
        return SMALLEST_DEFAULT
    return 1024 if version in versions.BLACKWELL_GRAPHS_END_AT_1024 else None


def compile_sizes(serve: Mapping[str, Any]) -> list[int]:
    return _counts(lookup(serve, "compilation_config.compile_sizes"))


def padded_compile_size(serve: Mapping[str, Any], n: int = 0) -> int | None:
    """A compile size that would be padded to a larger graph, which the V1 runner refuses."""
    sizes = captured_sizes(serve, n)
    largest = max(sizes, default=0)
    return next((one for one in compile_sizes(serve) if one < largest and one not in sizes), None)


def _grid(limit: int) -> list[int]:
    steps = (1, 2, 4, *range(8, 256, 8), *range(256, min(limit, _ANY_BUDGET) + 1, 16))
    return [size for size in steps if size <= limit]


def _counts(value: object) -> list[int]:
    return list(filter(None, map(positive, value))) if isinstance(value, list) else []
