"""Closed loops: a fixed number of slots, each of which sends a request as its last one ends."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from specctl.experiment.samples import Answer
from specctl.loads.base import Send, Turns, Wanted


async def drain(
    send: Callable[[bytes], Awaitable[Answer]],
    bodies: Sequence[bytes],
    concurrency: int,
    conversations: Iterable[range] = (),
) -> list[Answer]:
    """A closed loop over a fixed batch: each slot takes the next request until none is left.

    With `conversations`, it takes all the turns of the next one, in order.
    """
    answers: dict[int, Answer] = {}
    queue = iter(conversations or [range(index, index + 1) for index in range(len(bodies))])

    async def slot() -> None:
        for turns in queue:
            for index in turns:
                answers[index] = await send(bodies[index])

    await asyncio.gather(*(slot() for _ in range(min(concurrency, len(bodies)))))
    return [answers[index] for index in range(len(answers))]


@dataclass
class Steady:
    """A closed loop that is full from before the first measured request until the last has ended.

    It opens with a round of requests that is not measured, and so leaves out the burst of
    prefills. Once no more are `wanted`, further ones fill the slots, and are cut off at the end.
    A slot takes a whole conversation, which may be a single request.
    """

    turns: Callable[[int], Turns]  # by the conversation's number; the opening's are negative
    concurrency: int
    wanted: Wanted
    at_edge: Callable[[], Awaitable[None]]  # called as the measured span begins and ends

    answers: list[Answer] = field(default_factory=list)
    slot_seconds: float = 0
    unmeasured: int = 0
    unmeasured_errors: list[str] = field(default_factory=list)

    async def __call__(self, send: Send) -> list[Answer]:
        self._early: dict[int, Answer] = {}  # ended before a request that was sent earlier
        self._sent = self._conversations = self._fillers = 0
        self._has_failed = self._is_closing = False
        self._opened, self._ended = asyncio.Event(), asyncio.Event()
        self._is_measuring = self.concurrency == 1  # One slot has no burst, and nothing to fill.
        async with asyncio.TaskGroup() as group:
            slots = [group.create_task(self._slot(send)) for _ in range(self.concurrency)]
            if self.concurrency > 1:
                await self._opened.wait()
                await self.at_edge()
                self._is_measuring = True
                await self._ended.wait()
                await self.at_edge()
                for slot in slots:
                    slot.cancel()
        return self.answers

    async def _slot(self, send: Send) -> None:
        while not self._has_failed:
            if self._is_measuring and not self._is_closing:
                self._is_closing = self._sent > 0 and not self.wanted(self._sent, self.answers)
            if self._is_measuring and not self._is_closing:
                await self._measure(send)
                continue
            if self._is_closing and len(self.answers) == self._sent:
                self._ended.set()
                if self.concurrency == 1:
                    return
            await self._fill(send)
        self._opened.set()
        if len(self.answers) == self._sent:
            self._ended.set()

    async def _measure(self, send: Send) -> None:
        clock, turns = asyncio.get_running_loop().time, self.turns(self._conversations)
        first, began = self._sent, clock()
        self._sent += len(turns)
        self._conversations += 1
        for number, body in enumerate(turns, first):
            answer = self._early[number] = await send(body())
            self._has_failed |= bool(answer.error)
        self.slot_seconds += clock() - began
        while len(self.answers) in self._early:
            self.answers.append(self._early.pop(len(self.answers)))

    async def _fill(self, send: Send) -> None:
        self._fillers += 1
        number = self._conversations + self._fillers if self._is_measuring else -self._fillers
        for body in self.turns(number):
            self.unmeasured += 1
            if error := (await send(body())).error:
                self._has_failed = True
                self.unmeasured_errors.append(error)
        if self._fillers >= 2 * self.concurrency - 1:  # As many have ended as there are slots.
            self._opened.set()
