"""The workloads that every setting of a lock gets."""

from typing import Any

from specctl.experiment.workload import HIGHEST, Workload
from specctl.lock.load import fixed_prompts, most_sequences, sample_size
from specctl.lock.model import Lock, LockedDataset

SURVEY_SLOTS = 64
_FAST_ENOUGH = 16  # From this concurrency on, timing every request gets through many prompts.
_SHORT_ANSWERS = 1024  # tokens. Longer ones take too long to build up in a batch of new requests.
_OWN_KEYS = {"prompts", "concurrency", "rate", "temperature", "rounds", "curve", "survey", "scan"}


def workloads_of(lock: Lock) -> list[Workload]:
    load = lock.load
    shared = load.model_dump(exclude=_OWN_KEYS)
    shared["every_prompt"] = bool(load.prompts and load.precision)

    def workload(keys: dict[str, Any]) -> Workload:
        may_be_sampled = keys["temperature"] or keys["replay"]
        may_drop_seeds = load.survey and may_be_sampled and not keys.get("survey")
        return Workload(**keys, seeded=None if may_drop_seeds else True)

    return [
        workload(
            shared | _text(lock, dataset, temperature) | shape | {"chat_template_kwargs": arguments}
        )
        for dataset in lock.dataset
        for temperature in load.temperature
        for arguments in load.template_arguments
        for shape in _shapes(lock, dataset)
    ]


def _text(lock: Lock, dataset: LockedDataset, temperature: float) -> dict[str, Any]:
    """The prompts, and how they are sampled."""
    pin, defaults = lock.pins.prompts.get(dataset.name), lock.pins.sampling
    replay = bool(dataset.replay or (pin and pin.has_sampling))
    stated = lock.beats_rows(dataset) if replay else []
    if pin and pin.temperature is not None and "temperature" not in stated:
        temperature = pin.temperature
    return {
        "dataset": dataset.name,
        "prompts_sha256": pin and pin.sha256,
        "temperature": temperature,
        "shares_prefixes": bool(dataset.group_by and not lock.pins.isolates_conversations),
        "replay": replay,
        "stated": stated + lock.load.compared_arguments,
        "sampling": {k: v for k, v in defaults.items() if k not in ("temperature", "top_p")},
    }


def _shapes(lock: Lock, dataset: LockedDataset) -> list[dict[str, Any]]:
    load, pin = lock.load, lock.pins.prompts.get(dataset.name)
    drawn = pin.count if pin else sample_size(lock)
    survey = min(SURVEY_SLOTS, most_sequences(lock, lock.pins.platform))
    is_slow = min(load.concurrency, default=survey) < min(_FAST_ENOUGH, survey)
    may_be_long = not load.max_tokens or load.max_tokens > _SHORT_ANSWERS
    can_survey = drawn > survey and not load.prompts

    def closed_loop(slots: int) -> dict[str, Any]:
        shape: dict[str, Any] = {"concurrency": slots, "prompts": drawn}
        shape |= {"curve": True, "slo": lock.slo} if load.curve else {}
        if load.repeats:
            prompts = drawn if load.prompts else min(drawn, fixed_prompts(slots))
            return {**shape, "prompts": prompts, "precision": None, "max_seconds": None}
        needs_survey = may_be_long or (is_slow and slots <= survey)  # Others share its survey.
        if not (load.survey and (load.curve or (can_survey and needs_survey))):
            return shape
        # Fewer slots give the throughput, but not the share of requests that meet an `slo`.
        return {**shape, "survey": survey, "every_slot": lock.slo is not None}

    open_loop = {"concurrency": None, "prompts": drawn, "slo": lock.slo, "drain": False}
    search = {"repeats": None, "survey": survey}
    return [
        *map(closed_loop, sorted(load.concurrency) if load.curve else load.concurrency),
        *(open_loop | {"rate": rate} | (search if rate == HIGHEST else {}) for rate in load.rates),
    ]
