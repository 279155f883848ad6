"""Acceptance for parts of a trial's requests: by turn, and by the length of the context."""

from collections import defaultdict
from collections.abc import Callable

from specctl.common.model import Model
from specctl.experiment.samples import Pass, Samples

_SHORTEST_CONTEXT = 256
_LONGEST_CHUNK = 1.1  # times the tokens per step that the server counted


class Slice(Model):
    first: int  # turn, or number of prompt tokens
    last: int
    requests: int
    tokens_per_step: float


def by_turn(samples: Samples) -> list[Slice] | None:
    """Turns 1 to 4 each, then 5 to 8, 9 to 16, and so on."""
    return _slices(samples, lambda one: one.turns, lambda n: (n, n) if n <= 4 else _octave(n))


def by_context(samples: Samples) -> list[Slice] | None:
    def bounds(tokens: int) -> tuple[int, int]:
        return (1, _SHORTEST_CONTEXT) if tokens <= _SHORTEST_CONTEXT else _octave(tokens)

    return _slices(samples, lambda one: one.prompt_tokens, bounds)


def _octave(number: int) -> tuple[int, int]:
    last = 1 << (number - 1).bit_length()
    return last // 2 + 1, last


def _slices(
    samples: Samples, values: Callable[[Pass], list[int]], bounds: Callable[[int], tuple[int, int]]
) -> list[Slice] | None:
    """vLLM counts acceptance only for the whole server, so a request's steps are its chunks."""
    groups: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for one in samples.passes:
        for value, tokens, chunks in zip(values(one), one.tokens, one.chunks, strict=False):
            if value and chunks > 1:  # The first token is the prefill's.
                groups[bounds(value)].append((tokens - 1, chunks - 1))
    if len(groups) < 2 or not samples.speculates or not _chunks_are_steps(samples):
        return None
    return [
        Slice(
            first=first,
            last=last,
            requests=len(rows),
            tokens_per_step=sum(tokens for tokens, _ in rows) / sum(steps for _, steps in rows),
        )
        for (first, last), rows in sorted(groups.items())
    ]


def _chunks_are_steps(samples: Samples) -> bool:
    """Not so where vLLM merged steps for a reader that lagged."""
    per_step = samples.tokens_per_step
    chunks = sum(sum(one.chunks) for one in samples.passes)
    return per_step is not None and samples.tokens <= _LONGEST_CHUNK * per_step * chunks
