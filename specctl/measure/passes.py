"""One timed pass over a workload's prompts."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import cycle, islice

from specctl.experiment.pacing import Pacing
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Counters, Pass
from specctl.experiment.workload import Workload
from specctl.measure.bodies import Bodies
from specctl.measure.client import Client
from specctl.measure.counters import CounterReader
from specctl.measure.open_loop import OpenLoop
from specctl.measure.shapes import Send, Steady, Turns, drain

Wanted = Callable[[int, Sequence[Answer]], bool]
# Gets the counters' growth each second: True ends the pass, False the looking, None neither.
Hopeless = Callable[[Counters], bool | None]


class Abandoned(Exception):
    """The pass was ended as hopeless, on the strength of these counters."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters


def timed_pass(
    client: Client,
    workload: Workload,
    prompts: Sequence[Request],
    number: int,
    wanted: Wanted = lambda sent, answers: True,
    hopeless: Hopeless | None = None,
    pacing: Pacing | None = None,
) -> tuple[Pass, list[Answer]]:
    """Measure the prompts in order: all of them, as many as are `wanted`, or as `pacing` says.

    Also gives the answers to the first prompts, of which an overload leaves none.
    """
    reader, edges = CounterReader(client), list[Counters]()
    bodies, slots = Bodies(workload, prompts, number), workload.at_once

    async def at_edge() -> None:
        edges.append(await reader.now())

    steady = Steady(
        partial(_staggered_turns, bodies, workload),
        slots,
        lambda sent, answers: sent < len(prompts) and wanted(sent, answers),
        at_edge,
    )
    arriving = pacing and OpenLoop(
        lambda number: [partial(bodies, index) for index in bodies.turns_of(number)],
        len(prompts) / len(bodies.conversations),
        pacing,
        workload.seed << 16 | number,
        lambda: wanted(0, []),
        at_edge,
    )
    batch = [bodies(index) for index in range(len(prompts))] if workload.drain else []
    before = reader.when_idle()

    def load(send: Send) -> Awaitable[list[Answer]]:
        shape = (
            drain(send, batch, slots, bodies.conversations) if batch else (arriving or steady)(send)
        )
        return _unless_hopeless(shape, reader, before, hopeless) if hopeless else shape

    try:
        answers, wall, cpu = client.drive(load)
    except Abandoned:
        reader.when_idle(after_cutting_off=True)
        raise
    ended = (before.requests or 0) + sum(bool(a.latency and not a.error) for a in answers)
    grown = reader.when_idle(ended, after_cutting_off=bool(edges)).since(before)
    if hopeless and hopeless(grown):
        raise Abandoned(grown)
    is_in_order = not arriving or arriving.is_in_order
    asked = list(islice(cycle(prompts), len(answers) * is_in_order))
    timed = Pass(
        seconds=arriving.seconds if arriving else steady.slot_seconds / slots or wall,
        wall_seconds=wall,
        client_cpu_seconds=cpu,
        counters=grown,
        window=edges[1].since(edges[0]) if len(edges) == 2 and is_in_order else None,
        counters_error=reader.error,
        tokens=[answer.tokens for answer in answers],
        ttft=[answer.ttft and round(answer.ttft, 6) for answer in answers],
        latency=[answer.latency and round(answer.latency, 6) for answer in answers],
        answer_hashes=[answer_hash(a) if is_in_order and a.latency else "" for a in answers],
        errors=[*(answer.error for answer in answers if answer.error), *steady.unmeasured_errors],
        miscounted=sum(len(answer.token_ids) not in (0, answer.tokens) for answer in answers),
        unmeasured_requests=(
            len(arriving.backlog.sent) - len(answers) if arriving else steady.unmeasured
        ),
        chunks=[answer.chunks for answer in answers],
        prompt_tokens=[len(answer.prompt_ids) for answer in answers],
        turns=[prompt.turn for prompt in asked if prompt.turn],
        sampled=[
            place
            for place, prompt in enumerate(asked)
            if workload.replay and workload.sampling_of(prompt)["temperature"]
        ],
        most_tokens=max(one.sampling.get("max_tokens", workload.max_tokens) for one in prompts),
        arrivals=arriving.arrivals if arriving else None,
    )
    return timed, answers[: len(prompts) * is_in_order]


def answer_hash(answer: Answer) -> str:
    content = answer.token_ids.tobytes() or answer.text.encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def _staggered_turns(bodies: Bodies, workload: Workload, conversation: int) -> Turns:
    """The very first requests end one after another, or equal answers would go on in waves."""
    slots, turns = workload.at_once, bodies.turns_of(conversation)
    if -slots <= conversation < 0:
        return [partial(bodies, turns[0], max(1, workload.max_tokens * -conversation // slots))]
    return [partial(bodies, index) for index in turns]


async def _unless_hopeless(
    shape: Awaitable[list[Answer]], reader: CounterReader, before: Counters, hopeless: Hopeless
) -> list[Answer]:
    async def look() -> Counters | None:
        while True:
            await asyncio.sleep(1)
            grown = (await reader.now()).since(before)
            if (verdict := hopeless(grown)) is not None:
                return grown if verdict else None

    loading, looking = asyncio.ensure_future(shape), asyncio.create_task(look())
    try:
        await asyncio.wait([loading, looking], return_when=asyncio.FIRST_COMPLETED)
        if looking.done() and (grown := looking.result()):
            raise Abandoned(grown)
        return await loading
    finally:
        loading.cancel()
        looking.cancel()
