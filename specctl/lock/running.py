"""Locking a recipe whose servers are already running. Nothing is sent to them here."""

import re
from collections.abc import Iterator

from specctl.common.findings import Finding, warning
from specctl.lock.model import Lock
from specctl.lock.resolved import ResolvedVariant
from specctl.recipe.pins import Pins
from specctl.recipe.servers import AS_SERVED

UNPINNED = "the servers' weights, drafts, flags, engines and hardware"

# Four rounds run in the order AB BA AB BA, which cancels a steady drift. A block is short enough
# that the servers of a round meet the same conditions.
_ROUNDS, _BLOCK_SECONDS = 4, 60.0
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")


def is_hub_id(model: str) -> bool:
    return bool(_HUB_ID.fullmatch(model))


def complete_blocks(lock: Lock, given: Pins) -> None:
    """The defaults that differ from a booted server's. They precede the usual ones."""
    load = lock.load
    load.rounds = load.rounds or _ROUNDS
    if is_stated := bool(load.rate or "concurrency" in load.model_fields_set):
        # A survey exceeds the stated concurrency, so only the default curve keeps its own.
        load.survey = bool(load.survey and (load.curve or not given.load_is_default))
    lock.pins.load_is_default = given.load_is_default or not is_stated
    finds_capacity = load.finds_capacity or (not is_stated and lock.slo and lock.cost)
    if not (load.drain or load.repeats or finds_capacity):
        load.max_seconds = load.max_seconds or _BLOCK_SECONDS


def has_unstated_load(lock: Lock) -> bool:
    """Whether specctl itself has chosen a load that rises until a server is saturated."""
    return lock.pins.load_is_default and (lock.load.curve or lock.load.finds_capacity)


def assumed_sampling(resolved: ResolvedVariant) -> Iterator[Finding]:
    """A server does not tell its sampling defaults, so only its model's hub page can."""
    if resolved.target is None and "temperature" in resolved.pins.sampling:
        is_open = resolved.lock.model == AS_SERVED and not resolved.source.recipe.pins
        unless = " unless their model is on the hub" * is_open
        message = (
            f"The servers do not report their sampling defaults, so{unless} a row without a "
            f"temperature is sent at {resolved.lock.load.temperature[0]:g}."
        )
        fix = "Temperature changes acceptance. Set load.temperature, or give a hub id as `model`."
        yield warning("unchecked", message, fix, ("servers",))
