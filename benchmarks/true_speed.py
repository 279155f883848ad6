"""The default curve against the batching engine's true speed, in simulated time.

    python -m benchmarks.true_speed [DRAWS]

After the named cases come DRAWS random engines and traffic, on which nothing was tuned, and as
many whose KV cache holds only 10 to 250 requests.
"""

import sys
from dataclasses import replace
from math import exp, log
from random import Random

import numpy as np

from benchmarks.simulation import boot, curve_boots, long_run, results_of, workload
from specctl.loads import load_of
from specctl.loads.projection import mean_context
from tests.scripted.batching import Model

N = 4
SHORT = [f"Question {number}" for number in range(1024)]
MIXED = [f"Document {number}. " + "word " * (3 + number % 13) ** 3 for number in range(1024)]
USUAL = Model(step=0.0055, per_token=0.00003, prefill=0.001, median_length=80, length_spread=0.6)
# Its costs are about those of an 8B model on an H200.
LARGE = replace(USUAL, per_prompt_token=0.00002, per_context_token=0.00000005)
REASONING = replace(LARGE, median_length=1000, length_spread=1, context=8000)
CASES = {
    "Short prompts": (USUAL, SHORT),
    "2% of answers long and badly drafted": (
        replace(USUAL, runaway_share=0.02, runaway_acceptance=0.2, context=2000),
        SHORT,
    ),
    "Prompts of 40 to 4,000 tokens": (LARGE, MIXED),
    "1% of answers of 8,000 tokens": (replace(LARGE, runaway_share=0.01, context=8000), SHORT),
    "Answers of 1,500 tokens on average": (REASONING, SHORT),
    "The same, with a KV cache that fills": (replace(REASONING, kv_tokens=100_000), SHORT),
}


def drawn_case(chance):
    def between(low, high):
        return exp(chance.uniform(log(low), log(high)))

    model = Model(
        step=between(0.004, 0.02),
        per_token=between(0.00001, 0.0001),
        prefill=0.001,
        per_prompt_token=between(0.00001, 0.0001),
        per_context_token=between(0.00000001, 0.0000001),
        context=round(between(1000, 8000)),
        median_length=between(30, 600),
        length_spread=chance.uniform(0.2, 1.2),
        runaway_share=chance.choice([0, 0.005, 0.02]),
        acceptance=chance.uniform(0.4, 0.85),
    )
    name = chance.random()
    return model, [f"{name} {text}" for text in chance.choice([SHORT, MIXED])]


def timing_every_request(model, prompts):
    seconds = 0
    for load in (workload(concurrency, max_tokens=1024) for concurrency in (1, 16, 64)):
        plain = boot(model, 0, load, prompts)
        passes = [*plain, *boot(model, N, load, prompts, baseline=plain)]
        seconds += sum(one.wall_seconds for one in passes)
    return seconds


def errors_of(model, prompts, measurements):
    """By N and concurrency, against the true speed of these prompts."""

    def truth(n, concurrency):
        if model.kv_tokens:
            return long_run(model, n, concurrency, prompts)
        return model.true_speed(prompts, n, concurrency, None)

    results = {(one.n or 0, one.concurrency): one for one in results_of(measurements)}
    return {at: one.tokens_per_s / truth(*at) - 1 for at, one in results.items()}


def with_a_full_cache(chance):
    """For each point with preemptions: its error, and whether its interval holds the truth."""
    model, prompts = drawn_case(chance)
    usual = mean_context(boot(model, 0, workload(64, max_tokens=None, survey=64), prompts)[:1])
    requests = 10 * 25 ** chance.random()
    model = replace(model, kv_tokens=max(2 * model.context, round(usual * requests)))
    for one in curve_boots(model, N, prompts, points=[64, 256])[0]:
        if one.passes[-1].counters.preemptions:
            load, surveyed = one.outcome.workload, prompts[: len(one.passes[0].tokens)]
            truth = long_run(model, one.boot.setting.n or 0, load.concurrency, surveyed)
            speed = load_of(load).speed([one.samples])
            yield speed.value / truth - 1, abs(log(speed.value / truth)) <= speed.half_width()


def spread(errors):
    sizes = np.abs(errors)
    return (
        f"{(sizes <= 0.05).mean():.1%} of {len(sizes)} points within 5%, "
        f"median {np.median(sizes):.1%}, worst {sizes.max():.1%}"
    )


def main(draws=30):
    for name, (model, prompts) in CASES.items():
        measurements, seconds = curve_boots(model, N, prompts)
        errors = errors_of(model, prompts, measurements)
        worst = max(errors, key=lambda point: abs(errors[point]))
        print(
            f"{name}: up to concurrency {max(c for _, c in errors)}, "
            f"worst {errors[worst]:+.1%} at N={worst[0]} and concurrency {worst[1]}, "
            f"{sum(seconds):.0f} s against {timing_every_request(model, prompts):.0f} s",
            flush=True,
        )
    of_surveyed, of_all = [], []
    for model, prompts in (drawn_case(Random(seed)) for seed in range(int(draws))):
        measurements = curve_boots(model, N, prompts)[0]
        surveyed = prompts[: len(measurements[0].passes[0].tokens)]
        of_surveyed += errors_of(model, surveyed, measurements).values()
        of_all += errors_of(model, prompts, measurements).values()
    for label, errors in ("the surveyed prompts", of_surveyed), ("all 1,024", of_all):
        print(f"{draws} random cases, against {label}: {spread(errors)}", flush=True)
    seeds = range(1000, 1000 + int(draws))
    errors, held = zip(*(one for at in seeds for one in with_a_full_cache(Random(at))), strict=True)
    print(
        f"With a full KV cache: {spread(errors)}; {np.mean(held):.0%} of intervals hold the truth"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
