"""A short window on a closed loop that is in its steady state from the start.

Every step reads the KV cache of the whole batch, and in service the long answers hold many of its
slots. A loop of new requests gets there only after the longest answer has ended. So each slot opens
part of the way through a surveyed answer, and the window then times whatever is open.
"""

import asyncio
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np

from specctl.experiment.pacing import UnderWay
from specctl.experiment.samples import Answer, Pass
from specctl.loads.base import Paced, Traffic
from specctl.loads.sampling import GOLDEN

_SETTLING_CHUNKS = 16  # for each slot, after the opening's prefills
_FIRST_LAP = -1000  # Each slot opens in a lap of its own, so that no two share an answer's cache.


def under_way(survey: Pass, slots: int, order: Sequence[int]) -> list[UnderWay]:
    """A stratified sample of what the slots hold in steady state.

    The survey's steps are divided into equal strata by the tokens that came before them in their
    answer. Each slot gets a stratum's mean, in one of the answers that get so far. `order` has the
    survey's places as the pass will send them.
    """
    tokens, prompts = np.array(survey.tokens), np.array(survey.prompt_tokens)
    steps_per_token = np.array(survey.chunks).clip(1) / tokens
    steps_at = np.bincount(tokens - 1, steps_per_token)[::-1].cumsum()[::-1]
    steps, moment = (np.r_[0, one.cumsum()] for one in (steps_at, steps_at * range(len(steps_at))))
    edges = np.linspace(0, steps[-1], slots + 1)
    ages = np.diff(np.interp(edges, steps, moment)) / edges[1]
    by_context, sent_as = np.argsort(prompts + tokens, kind="stable"), np.argsort(order)
    chosen = []
    for slot, done in enumerate(ages.astype(int).tolist()):
        still_open = by_context[tokens[by_context] > done]
        weights, quantile = steps_per_token[still_open].cumsum(), (0.5 + slot * GOLDEN) % 1
        place = still_open[np.searchsorted(weights, quantile * weights[-1])]
        ids = survey.token_ids[place] if survey.token_ids else ()
        before = np.resize(ids, done).tolist()  # Only the start of a runaway is kept.
        whole = int(prompts[place]), int(tokens[place])
        chosen.append(UnderWay(int(sent_as[place]), before, *whole))
    # The KV cache may hold only the first of them, which must then be a fair sample too.
    return [chosen[slot] for slot in np.argsort(np.arange(slots) * 2**0.5 % 1)]


@dataclass
class Window:
    """Its answers are the parts of all requests that fell in it.

    One that began earlier has a TTFT of 0, and its earlier tokens count as its prompt.
    """

    traffic: Traffic
    slots: int

    _sent: list[tuple[float, Answer]] = field(default_factory=list)
    _errors: list[str] = field(default_factory=list)
    _awaited: dict[int, int] = field(default_factory=dict)  # chunks, by slot
    _heard: asyncio.Event = field(default_factory=asyncio.Event)
    _closed: asyncio.Event = field(default_factory=asyncio.Event)
    _began: float = inf
    _ended: float = inf
    _is_over: bool = False
    _requests: int = 0  # in the conversations that were begun in the window
    _conversations: int = 0
    _fillers: int = 0

    async def __call__(self) -> Paced:
        self._clock = asyncio.get_running_loop().time
        async with asyncio.TaskGroup() as group:
            for slot in range(self.slots):
                group.create_task(self._slot(slot))
            await self._hear_from_all(1)
            await self._hear_from_all(_SETTLING_CHUNKS)
            await self.traffic.at_edge()
            self._began = self._clock()
            await self._closed.wait()
            await self.traffic.at_edge()
            await self._hear_from_all(1)  # A queued request's wait counts in full.
            self._is_over = True
        pairs = [(self._part(*one), one[1]) for one in sorted(self._sent, key=lambda one: one[0])]
        parts = [part for part, _ in pairs if part]
        seconds = sum(part.latency or 0 for part in parts) / self.slots
        unmeasured = sum(part is not whole for part, whole in pairs)
        return Paced(parts, seconds, unmeasured, self._errors, is_in_order=False)

    async def _hear_from_all(self, chunks: int) -> None:
        if not self._is_over:
            self._awaited = dict.fromkeys(range(self.slots), chunks)
            self._heard.clear()
            await self._heard.wait()

    def _hear(self, slot: int) -> None:
        if left := self._awaited.pop(slot, 0):
            self._awaited |= {slot: left - 1} if left > 1 else {}
            if not self._awaited:
                self._heard.set()

    async def _slot(self, slot: int) -> None:
        later = await self._resume(slot)
        turns = later if self.slots > 1 else []  # Alone, they would leave first turns too rare.
        while not self._is_over:
            turns = turns or self._next_conversation()
            await self._send(slot, self.traffic.bodies(turns.pop(0)))

    async def _resume(self, slot: int) -> list[int]:
        """Returns the turns that follow. A first request gets the prompt's token ids."""
        bodies, start = self.traffic.bodies, self.traffic.under_way[slot]
        index = (_FIRST_LAP - slot) * self.traffic.prompts + start.place
        first = await self._kept(bodies(index, 1))
        ids = array("i", [*first.prompt_ids, *start.token_ids])
        left, answer = start.prompt_tokens + start.tokens - len(ids), None
        if first.prompt_ids and left > 0:
            answer = await self._send(slot, bodies.continued(index, ids, left), may_be_refused=True)
            answer.prompt_ids = ids
        if not answer or _is_refused(answer):  # A gateway may allow only chat requests.
            await self._send(slot, bodies(index, start.tokens - len(start.token_ids)))
        return bodies.turns_after(index)

    def _next_conversation(self) -> list[int]:
        now, bodies = self._clock(), self.traffic.bodies
        if self._began <= now < self._ended:
            if not self._requests or self.traffic.wanted(self._requests, ()):
                turns = bodies.turns_of(self._conversations)
                self._conversations += 1
                self._requests += len(turns)
                return turns
            self._ended = now
            self._closed.set()
        self._fillers += 1
        return bodies.turns_of(-self._fillers)

    async def _send(self, slot: int, body: bytes, may_be_refused: bool = False) -> Answer:
        most_chunks = self.traffic.most_chunks or inf

        def is_enough(answer: Answer) -> bool:
            if self._awaited and answer.ttft is not None:
                self._hear(slot)
            return self._is_over or len(answer.gaps) > most_chunks

        answer = await self._kept(body, is_enough, may_be_refused)
        if answer.ttft is None and not answer.error:
            self._hear(slot)
        return answer

    async def _kept(
        self,
        body: bytes,
        is_enough: Callable[[Answer], bool] | None = None,
        may_be_refused: bool = False,
    ) -> Answer:
        """A failed request ends the window."""
        sent = self._clock()
        answer = await self.traffic.send(body, is_enough)
        self._sent.append((sent, answer))
        if answer.error and not (may_be_refused and _is_refused(answer)):
            self._errors.append(answer.error)
            self._is_over = True
            self._heard.set()
            self._closed.set()
        return answer

    def _part(self, sent: float, answer: Answer) -> Answer | None:
        """It runs from the first chunk after the window opened to the first after it closed."""
        is_new = self._began <= sent
        if answer.error or sent >= self._ended:
            return None
        if answer.ttft is None:
            return answer if is_new else None
        times = sent + answer.ttft + np.r_[0, np.cumsum(answer.gaps, dtype=float)]
        first, last = np.searchsorted(times, [self._began, self._ended]).clip(0, len(times) - 1)
        if is_new and last == len(answer.gaps):
            return answer
        if not is_new and first == last:
            return None
        # Only the times of chunks are kept, so tokens are taken to be spread evenly over them.
        per_gap = np.array([answer.tokens - 1, answer.chunks - 1]).clip(0) / len(answer.gaps)
        earlier, tokens = round(first * per_gap[0]), 1 + round((last - first) * per_gap[0])
        return replace(
            answer,
            prompt_ids=answer.prompt_ids + answer.token_ids[:earlier],
            token_ids=array("i"),
            tokens=tokens,
            chunks=answer.chunks and 1 + round((last - first) * per_gap[1]),
            ttft=answer.ttft if is_new else 0,
            latency=float(times[last] - (sent if is_new else times[first])),
            gaps=answer.gaps[first:last],
        )


def _is_refused(answer: Answer) -> bool:
    return 400 <= (answer.status or 0) < 500
