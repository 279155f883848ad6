"""A load that overfills the KV cache, so that some of its requests always wait for room.

The batch is then as large as its contexts allow, and further requests only lengthen the queue. So a
window needs just enough slots to keep one, and Little's law gives the others their wait.
"""

from collections.abc import Sequence
from math import ceil, log

import numpy as np

from specctl.experiment.estimate import Estimate
from specctl.experiment.samples import Pass
from specctl.loads.projection import Projection, Requests, joined, mean_context, usual_step

_WITH_A_QUEUE = 2  # times the requests that fit on average, since at times many more do
_QUEUED = 0.8  # A window had a queue if its mean batch is below this share of its slots.
_PAUSE = 50  # times the usual step. A longer gap is a preempted request's wait.
_LEAST_ERROR = 0.025  # of one window, as a standard deviation
_UNCORRECTED = 0.2  # the share of `unfairness` that remains as an error after the correction


def requests_that_fit(answered: Pass, kv_cache_tokens: int) -> float:
    """Of requests like these, at their age in service. What they share is held once."""
    shared = np.mean(answered.prompt_tokens) * (answered.counters.cache_hit_rate or 0)
    return kv_cache_tokens / max(mean_context([answered]) - float(shared), 1)


def slots_to_time(survey: Pass, concurrency: int, kv_cache_tokens: int | None) -> int:
    if not (kv_cache_tokens and all(survey.chunks)):
        return concurrency
    return min(concurrency, ceil(_WITH_A_QUEUE * requests_that_fit(survey, kv_cache_tokens)))


def has_filled(timed: Sequence[Pass]) -> bool:
    """A pass without token ids never counts, since it shows neither steps nor contexts."""
    return any(one.counters.preemptions and one.gaps and any(one.chunks) for one in timed)


def stands_for(window: Pass, concurrency: int) -> bool:
    """With fewer slots it does only if it had a queue, since the reported size may be too low."""
    slots = window.slots or concurrency
    return slots == concurrency or (has_filled([window]) and _batch(window) < _QUEUED * slots)


def unfairness(survey: Pass, timed: Sequence[Pass]) -> float:
    """How far the contexts in a full cache were from those in service, as a logarithm."""
    return abs(log(_context_ratio(survey, joined(timed)))) if has_filled(timed) else 0


def queued(survey: Pass, windows: Sequence[Pass], concurrency: int) -> tuple[Pass, Estimate]:
    """The survey with the times that it would have at this concurrency, and their error."""
    slots = windows[0].slots or concurrency
    seconds = _seconds_for(survey, joined(windows), concurrency)
    projected = Projection.of(windows, slots).onto(survey)
    scale, wait = seconds / projected.seconds, (concurrency - slots) * seconds / len(survey.tokens)
    times = {
        name: (scale * np.array(getattr(projected, name)) + wait).tolist()
        for name in ("ttft", "latency")
    }
    variance = _LEAST_ERROR**2 / len(windows) + (_UNCORRECTED * unfairness(survey, windows)) ** 2
    return projected.model_copy(update={**times, "seconds": seconds}), Estimate(1, variance)


def _seconds_for(survey: Pass, timed: Pass, concurrency: int) -> float:
    """The engine's time for the survey's requests: that of its steps, and that of its prefills.

    A step takes about as long whatever fills the cache, and longer contexts need more steps.
    """
    asked, seen, step = Requests.of(survey), Requests.of(timed), usual_step(timed)
    batch = min(concurrency, _batch(timed) * _context_ratio(survey, timed))
    prompts = (asked.prompt + 1).sum() / (seen.prompt + 1)[np.array(timed.ttft, bool)].sum()
    prefills = timed.seconds * (1 - step / _mean_step(timed)) * prompts
    return float(step * asked.steps.sum() / batch + prefills)


def _batch(timed: Pass) -> float:
    """The requests in an average step."""
    return float(Requests.of(timed).steps.sum()) * _mean_step(timed) / timed.seconds


def _mean_step(timed: Pass) -> float:
    """In seconds, prefills included."""
    steps = np.divide(timed.gaps, timed.steps_per_chunk)
    return float(np.minimum(steps, _PAUSE * usual_step(timed)).mean())


def _context_ratio(survey: Pass, timed: Pass) -> float:
    return max(mean_context([timed]), 1) / max(mean_context([survey]), 1)
