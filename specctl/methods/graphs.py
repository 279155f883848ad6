"""The graphs that vLLM captures, so that a step need not launch its kernels one by one."""

from collections.abc import Mapping
from typing import Any, Literal

from packaging.version import Version

from specctl.methods import versions
from specctl.methods.checkpoint import positive
from specctl.methods.flags import lookup, whole_number
from specctl.methods.hardware import Card, Platform

LIMIT_FLAG = "max_cudagraph_capture_size"
SIZES_FLAG = "cudagraph_capture_sizes"

_LARGER_ON = ("B200", "B300")
_SPLIT_SIZES = "decode_cudagraph_capture"  # from 0.35, in several keys that count requests


def graph_mode(serve: Mapping[str, Any]) -> Literal["none", "piecewise", "full"]:
    level = str(serve.get("optimization_level"))
    by_level = {"0": "NONE", "1": "PIECEWISE"}.get(level, "FULL")
    mode = str(lookup(serve, "compilation_config.cudagraph_mode") or by_level).upper()
    if serve.get("enforce_eager") or mode == "NONE":
        return "none"
    return "piecewise" if mode == "PIECEWISE" else "full"


def largest_graph(
    serve: Mapping[str, Any], platform: Platform | None, card: Card | None, version: Version | None
) -> int | None:
    """The most tokens that a step can have and still run in a graph; None if that is not known."""
    if platform == "cpu" or graph_mode(serve) == "none" or _SPLIT_SIZES in str(serve):
        return None
    if isinstance(serve.get("compilation_config"), str):
        return None
    sizes = serve.get(SIZES_FLAG) or lookup(serve, f"compilation_config.{SIZES_FLAG}")
    if isinstance(sizes, list):
        return max(filter(None, map(positive, sizes)), default=None)
    nested = positive(lookup(serve, f"compilation_config.{LIMIT_FLAG}"))
    if stated := whole_number(serve, LIMIT_FLAG) or nested:
        return stated
    may_be_larger = card.name in _LARGER_ON if card else platform != "rocm"
    if not may_be_larger or version in versions.GRAPHS_END_AT_512:
        return 512
    return 1024 if version in versions.BLACKWELL_GRAPHS_END_AT_1024 else None
