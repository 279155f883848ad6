"""Load shapes: each decides when every request is sent, and knows nothing of HTTP."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from specctl.experiment.samples import Answer

Send = Callable[[bytes], Awaitable[Answer]]


async def drain(send: Send, bodies: Sequence[bytes], concurrency: int) -> list[Answer]:
    """A closed loop over a fixed batch: each slot takes the next request until none is left."""
    answers: dict[int, Answer] = {}
    queue = iter(enumerate(bodies))

    async def slot() -> None:
        for index, body in queue:
            answers[index] = await send(body)

    await asyncio.gather(*(slot() for _ in range(min(concurrency, len(bodies)))))
    return [answers[index] for index in range(len(bodies))]
