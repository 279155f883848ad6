"""What the advised setting saves, in capacity, GPUs and money."""

from collections.abc import Iterator

from specctl.common.progress import count
from specctl.experiment.figures import money
from specctl.experiment.slo import LIMIT_LABELS
from specctl.lock.model import Lock
from specctl.record.results import Result
from specctl.record.run import Run
from specctl.render.figures import unit_of, where

HOURS_A_MONTH = 730


def savings(run: Run, lock: Lock) -> Iterator[str]:
    chosen = run.chosen_results
    for best in (result for result in chosen if result.max_rate):
        plain = run.result(best.baseline)
        on = f" on {best.dataset}" if len({r.dataset for r in chosen}) > 1 else ""
        against = f", against {_per_gpu(plain)} for the baseline" if plain else ""
        limit = LIMIT_LABELS.get(str(best.binding_limit), best.binding_limit)
        bound = f" That rate is limited by {limit}." if limit else ""
        yield f"It serves {_per_gpu(best)} requests/s per {unit_of(best)}{on}{against}.{bound}"
        if best.gpus_needed and lock.cost:
            yield _fleet(best, plain, lock.cost.requests_per_s, lock.cost.gpu_hour)
    priced = [result for result in chosen if result.cost_per_million_tokens]
    if priced:
        best = max(priced, key=lambda result: (result.max_rate or 0, result.concurrency or 0))
        plain = run.result(best.baseline)
        theirs = plain and plain.cost_per_million_tokens
        instead = f" instead of {money(theirs)}" if theirs else ""
        price = money(best.cost_per_million_tokens or 0)
        yield f"A million output tokens cost {price}{instead} {where(best, run)}."


def _fleet(best: Result, plain: Result | None, rate: float | None, gpu_hour: float | None) -> str:
    ours, theirs = best.gpus_needed or 0, plain.gpus_needed if plain else None
    text = f"For {rate:g} requests/s you need {count(ours, unit_of(best))}"
    text += "" if not theirs else " either way" if theirs == ours else f" instead of {theirs}"
    if gpu_hour:
        text += f", at {ours * gpu_hour * HOURS_A_MONTH:,.0f} a month"
        if theirs and theirs != ours:
            text += f" instead of {theirs * gpu_hour * HOURS_A_MONTH:,.0f}"
    return f"{text}."


def _per_gpu(result: Result) -> str:
    if not result.max_rate:
        return "no rate within the limits"
    rate = result.max_rate / result.setting.gpus
    return f"{rate:.1f}" if rate >= 1 else f"{rate:.2g}"
