"""Where a schedule of N by batch size stops the boot, or is slowed."""

from collections.abc import Mapping
from itertools import pairwise
from math import inf
from typing import Any

from packaging.version import Version

from specctl.methods import versions
from specctl.methods.checkpoint import Checkpoint
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.graphs import SMALLEST_DEFAULT, batches_in_full_graphs, graph_mode

SCHEDULE_KEY = "num_speculative_tokens_per_batch_size"
ADAPTIVE_KEY = "enable_adaptive_verification"  # vLLM then chooses at each step how much to verify.


def tiers(speculative: Mapping[str, Any]) -> list[int]:
    """The N of each range of batch sizes."""
    ranges = speculative.get(SCHEDULE_KEY)
    rows = ranges if isinstance(ranges, list) else []
    return [row[2] for row in rows if isinstance(row, list) and [*map(type, row)] == [int] * 3]


def tier_at(speculative: Mapping[str, Any], batch: int) -> tuple[int, float] | None:
    """The N that a schedule gives this batch size, and the largest size with the same N.

    vLLM carries each N on until the next range begins.
    """
    rows = sorted(speculative.get(SCHEDULE_KEY) or [])
    if not (begun := [n for first, _, n in rows if first <= batch]):
        return None
    ends = (first - 1 for first, _, n in rows if first > batch and n != begun[-1])
    return begun[-1], next(ends, inf)


def malformed_schedule(ranges: object) -> str | None:
    """Why vLLM refuses these ranges of batch sizes, if it does."""
    rows = ranges if isinstance(ranges, list) else []
    if any(isinstance(row, list) and len(row) != 3 for row in rows):
        return "an entry does not have three numbers"
    if not rows or len(tiers({SCHEDULE_KEY: rows})) != len(rows):
        return None  # pydantic may convert what is not a whole number.
    rows = sorted(rows)
    if rows[0][0] != 1:
        return "its first range does not start at batch size 1"
    if any(first > last or n < 0 for first, last, n in rows):
        return "a range ends before it starts, or has a negative N"
    return "two ranges overlap" if any(a[1] >= b[0] for a, b in pairwise(rows)) else None


def schedule_fault(
    method: str,
    n: int,
    lowest: int,
    serve: Mapping[str, Any],
    runner: str | None,
    version: Version | None,
    drafter: Checkpoint | None = None,
) -> str | None:
    """Why a server whose schedule goes down from `n` to `lowest` cannot start, if it cannot."""
    if runner != "V2":
        return None
    if version in versions.SCHEDULE_NEEDS_V1:
        return f"the V2 model runner of vLLM {version} refuses a schedule"
    is_dropped = parallel_size(serve, "data") > 1
    if version not in versions.SCHEDULE_SHRINKS_DRAFT or graph_mode(serve) != "full" or is_dropped:
        return None
    # vLLM takes N - lowest from the tokens of a draft's step, as it does from the target's.
    if _tokens_per_draft_step(method, n, drafter, version) > n - lowest:
        return None
    return (
        f"on the V2 model runner of vLLM {version}, a schedule that goes from N={n} down to "
        f"{lowest} gives `{method}` a CUDA graph with no tokens, so vLLM fails to start"
    )


def schedule_handicap(serve: Mapping[str, Any], runner: str | None) -> str | None:
    if runner != "V1" or graph_mode(serve) != "full":
        return None
    return (
        "On the V1 model runner, a schedule runs without the full CUDA graphs that a fixed N "
        "uses, so it is slower."
    )


def batches_without_graphs(
    speculative: Mapping[str, Any],
    n: int,
    serve: Mapping[str, Any],
    runner: str | None,
    version: Version | None,
) -> list[int]:
    """The batch sizes at which a schedule misses the full graph that a fixed N would have."""
    if runner != "V2" or version not in versions.SCHEDULE_MISSES_GRAPHS:
        return []
    if graph_mode(serve) != "full" or parallel_size(serve, "data") > 1:
        return []
    if speculative.get(ADAPTIVE_KEY):  # Its graphs serve any N.
        return []
    batches = range(1, (whole_number(serve, "max_num_seqs") or SMALLEST_DEFAULT) + 1)
    steps = [min(n, (tier_at(speculative, batch) or [n])[0]) + 1 for batch in batches]
    own = batches_in_full_graphs(serve, n, steps, version)
    fixed = {s: batches_in_full_graphs(serve, s - 1, [s] * len(steps), version) for s in {*steps}}
    return [b for b, step in enumerate(steps, 1) if b in fixed[step] and b not in own]


def _tokens_per_draft_step(
    method: str, n: int, drafter: Checkpoint | None, version: Version | None
) -> int:
    config = drafter.config if drafter else {}
    if method == "dspark":
        return n if config.get("sample_from_anchor", "speculators_config" not in config) else n + 1
    modules = drafter.number("num_nextn_predict_layers") if drafter and method == "mtp" else None
    if min(modules or 1, n) > 1 and version in versions.MTP_MODULES_IN_ONE_STEP:
        return n + 1
    return 1 if method in ("mtp", "eagle", "eagle3") else n + 1
