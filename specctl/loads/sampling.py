"""Sampling error: how far a speed may be from the one that the whole dataset would give.

It comes from which prompts were drawn, and from noise in time. Drift between boots is not part of
it. A pure error is an `Estimate` of 1.
"""

from collections.abc import Sequence
from functools import reduce
from math import inf, log
from operator import mul
from statistics import variance

import numpy as np
from numpy.typing import NDArray

from specctl.experiment.estimate import Estimate
from specctl.experiment.samples import Answer, Pass

GOLDEN = (5**0.5 - 1) / 2  # Its multiples, modulo 1, are spread evenly however few are taken.
_MOST_BLOCKS, _FEWEST_BLOCKS = 24, 6

Totals = NDArray[np.float64]  # a row for each prompt: its tokens, and its seconds
Rounds = Sequence[Sequence[Pass]]  # the passes of each boot


def throughput(ours: Rounds, theirs: Rounds | None, concurrency: int) -> Estimate:
    """Our tokens per second, or its ratio to theirs.

    A side that ran out of time is held against the same first prompts of the other.
    """
    mine, others = ([one for boot in side for one in boot] for side in (ours, theirs or ()))
    prompts = max(len(one.tokens) for one in mine)
    value = _tokens_per_s(mine, prompts) / (_tokens_per_s(others, prompts) if others else 1)
    # With several boots, noise between passes shows in how the boots differ.
    errors = [pass_error(side[0]) for side in (ours, theirs) if side and len(side) == 1]
    errors.append(prompt_error(drawn(mine), drawn(others) if others else None, concurrency))
    if not any(errors) and len(ours) == 1:
        return Estimate(value, inf)
    return reduce(mul, filter(None, errors), Estimate(value))


def _tokens_per_s(passes: Sequence[Pass], prompts: int) -> float:
    def seconds(one: Pass) -> float:
        if len(one.tokens) <= prompts:
            return one.seconds
        waited = sum(filter(None, one.latency[:prompts]))
        return one.seconds * waited / sum(filter(None, one.latency))

    return sum(sum(one.tokens[:prompts]) for one in passes) / sum(map(seconds, passes))


def by_prompt(
    passes: Sequence[Pass], under_way: Sequence[Answer] = (), in_steps: bool = False
) -> Totals:
    """With `in_steps`, a request's time counts in engine steps instead of seconds."""
    rows: list[list[tuple[int, float | None]]] = [
        list(zip(one.tokens, one.chunks if in_steps else one.latency, strict=True))
        for one in passes
    ]
    rows.append([(answer.tokens, answer.latency) for answer in under_way])
    totals = np.zeros((max(map(len, rows)), 2))
    for row in filter(None, rows):
        totals[: len(row)] += np.nan_to_num(np.array(row, dtype=float))
    return totals


def by_conversation(totals: Totals, turns: Sequence[int]) -> Totals:
    """Conversations are what is drawn, and the turns of one are alike."""
    starts = [at for at, turn in enumerate(turns[: len(totals)]) if turn == 1]
    return np.add.reduceat(totals, starts) if starts else totals


def drawn(passes: Sequence[Pass], in_steps: bool = False) -> Totals:
    turns = max((one.turns for one in passes), key=len)
    return by_conversation(by_prompt(passes, in_steps=in_steps), turns)


def effective_prompts(tokens: NDArray[np.float64]) -> float:
    """Kish's effective sample size: long answers weigh more, so the prompts count as fewer."""
    return float(tokens.sum() ** 2 / (tokens**2).sum())


def prompt_error(ours: Totals, theirs: Totals | None, concurrency: int) -> Estimate | None:
    """A jackknife that leaves a prompt out on both sides, so that what they share cancels.

    Requests that were open together share their batches, so blocks of neighbours are left out as
    well, and the wider result counts. Without `theirs`, it is the error of our throughput.
    """
    sides = [ours] if theirs is None else [ours, theirs[: len(ours)]]
    if min(map(len, sides)) < 2:
        return None
    errors = [_jackknife(sides, 1)]
    block = max(concurrency, len(ours) // _MOST_BLOCKS)
    if block > 1 and min(map(len, sides)) >= _FEWEST_BLOCKS * block:
        errors.append(_jackknife(sides, block))
    return max(errors, key=lambda error: error.variance)


def pass_error(passes: Sequence[Pass]) -> Estimate | None:
    """From how whole passes of one boot differ: a slow spell slows all its requests alike."""
    whole = [log(one.tokens_per_s) for one in passes if len(one.tokens) == len(passes[0].tokens)]
    return Estimate(1, variance(whole) / len(whole), len(whole) - 1) if len(whole) > 1 else None


def sampling_error(
    ours: Sequence[Pass], theirs: Sequence[Pass], concurrency: int
) -> Estimate | None:
    """All that measuring one boot of each for longer could narrow."""
    prompts = prompt_error(drawn(ours), drawn(theirs) if theirs else None, concurrency)
    parts = [part for part in (prompts, pass_error(ours), pass_error(theirs)) if part]
    return reduce(mul, parts) if parts else None


def _jackknife(sides: Sequence[Totals], block: int) -> Estimate:
    starts = np.arange(len(sides[0]) // block) * block
    shifts = np.zeros(len(starts))
    for sign, side in zip((1, -1), sides, strict=False):
        parts = np.add.reduceat(side, starts[starts < len(side)])
        rest = np.maximum(1 - parts / np.maximum(side.sum(axis=0), 1e-12), 1e-9)
        shifts[: len(parts)] += sign * np.log(rest[:, 0] / rest[:, 1])
    squares, groups = (shifts - shifts.mean()) ** 2, len(shifts)
    # A few long answers can carry most of the variance, which is then less well known.
    kurtosis = groups * (squares**2).sum() / squares.sum() ** 2 if squares.sum() > 1e-24 else 1
    freedom = min(groups - 1, 2 * groups / max(kurtosis - 1, 1e-9))
    return Estimate(1, float(squares.sum()) * (groups - 1) / groups, float(freedom))
