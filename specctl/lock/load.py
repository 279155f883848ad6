"""A lock's `load`: how it is measured, for how long, and how many prompts that takes."""

from collections.abc import Iterator
from typing import Any

from specctl.common.changes import shown
from specctl.common.findings import Finding, note
from specctl.experiment.workload import HIGHEST
from specctl.lock.model import Lock
from specctl.methods.flags import parallel_size, whole_number
from specctl.methods.hardware import Platform
from specctl.recipe.load import Load

CURVE = (1, 4, 16, 64, 256)  # It goes on to a larger max_num_seqs.
_CPU_CURVE_TOP, _GPU_CURVE_TOP = 16, 1024
USUAL_MAX_TOKENS = 1024  # where answers need a limit, and the recipe has none
_PRECISION, _MAX_SECONDS, _DRAINED_PASSES = 0.03, 180.0, 3
_FEWEST_PROMPTS, _PROMPTS_PER_SLOT = 32, 4
_SEARCH_SECONDS = 300.0  # for `rate: max`, whose probes share it
_PROMPTS_AT_A_RATE, _SEARCH_POOL = 128, 4096
_POOL, _POOL_PER_SLOT = 1024, 16


def keep_locked_load(lock: Lock, kept: dict[str, Any] | None) -> Iterator[Finding]:
    """Where the recipe says nothing, a lock from an earlier release keeps its own defaults."""
    lock.pins.kept_load = kept
    for dataset in lock.dataset if kept else ():
        dataset.replay = bool(dataset.replay)
    stated = lock.load.model_dump(exclude_unset=True)
    unwanted = ("concurrency", "drain") if lock.load.rate else ()
    used = {k: v for k, v in (kept or {}).items() if k not in stated and k not in unwanted}
    if used:
        lock.load = Load.model_validate(stated | used)
        values = ", ".join(f"{key}: {shown(value)}" for key, value in used.items())
        message = f"The lock is from an earlier specctl, and keeps that release's load ({values})."
        fix = "Run `specctl lock RECIPE --update` to use the current defaults."
        yield note("migrated", message, fix, ("load",))


def most_sequences(lock: Lock, platform: Platform | None) -> int:
    """The highest concurrency that specctl chooses by itself."""
    serves = [lock.serve_for(candidate) for candidate in lock.candidates]
    room = max(
        (whole_number(serve, "max_num_seqs") or CURVE[-1]) * parallel_size(serve, "data")
        for serve in serves
    )
    return min(_CPU_CURVE_TOP if platform == "cpu" else _GPU_CURVE_TOP, room)


def complete_load(lock: Lock, platform: Platform | None) -> Iterator[Finding]:
    """Write out the defaults of the load, and of the way of measuring it."""
    load = lock.load
    is_open = not (load.rate or load.drain or "concurrency" in load.model_fields_set)
    if is_open and lock.slo and lock.cost:
        load.rate, load.concurrency = [HIGHEST], []
    elif is_open:
        top = min(most_sequences(lock, platform), load.prompts or _GPU_CURVE_TOP)
        below = [point for point in CURVE if point == 1 or 2 * point <= top]
        load.curve, load.concurrency = True, sorted({*below, top})
    if load.survey is None:
        load.survey = not (load.drain or load.repeats)
    if load.ignore_eos or lock.train:
        load.max_tokens = load.max_tokens or USUAL_MAX_TOKENS
    if (load.drain or load.repeats) and load.finds_capacity:
        load.repeats = load.repeats or _DRAINED_PASSES  # `precision` still bounds the search.
    elif load.drain or load.repeats:
        fixed_by = "drain" if load.drain else "repeats"
        for key in ("precision", "max_seconds"):
            if getattr(load, key) is not None:
                message = f"`load.{key}` has no effect, as `load.{fixed_by}` sets how long to run."
                yield note("passes-fixed", message, "Remove one of them.", ("load", key))
        load.precision = load.max_seconds = None
        load.repeats = load.repeats or _DRAINED_PASSES
    else:
        load.precision = load.precision or _PRECISION
        load.max_seconds = load.max_seconds or (
            _SEARCH_SECONDS if load.finds_capacity else _MAX_SECONDS
        )


def fixed_prompts(concurrency: int) -> int:
    """The default count where passes are fixed."""
    return max(_FEWEST_PROMPTS, _PROMPTS_PER_SLOT * concurrency)


def states_its_prompts(lock: Lock) -> bool:
    """Whether one count serves every trial: a batch has a size, and training holds prompts out."""
    return bool(lock.load.prompts or lock.load.drain or lock.train)


def sample_size(lock: Lock) -> int:
    """How many prompts to draw from each dataset. A trial takes the first of them."""
    load = lock.load
    if (load.repeats and not load.finds_capacity) or states_its_prompts(lock):
        fewest = _PROMPTS_AT_A_RATE if load.rate else 0
        slots = 1 if lock.train and load.curve else load.most_concurrent  # They are held out.
        return load.prompts or max(fewest, fixed_prompts(slots))
    pool = _SEARCH_POOL if load.finds_capacity else _POOL
    if load.curve and load.survey:
        return pool
    return max(pool, _POOL_PER_SLOT * load.most_concurrent)
