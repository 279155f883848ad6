"""One timed pass over a workload's prompts."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Counters, Pass
from specctl.experiment.workload import Workload
from specctl.measure.bodies import Bodies
from specctl.measure.client import Client
from specctl.measure.counters import CounterReader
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
) -> tuple[Pass, list[Answer]]:
    """Measure the prompts in order: all of them, or in steady state as many as are `wanted`."""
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
    batch = [bodies(index) for index in range(len(prompts))] if workload.drain else []
    before = reader.when_idle()

    def load(send: Send) -> Awaitable[list[Answer]]:
        shape = drain(send, batch, slots, bodies.conversations) if batch else steady(send)
        return _unless_hopeless(shape, reader, before, hopeless) if hopeless else shape

    try:
        answers, wall, cpu = client.drive(load)
    except Abandoned:
        reader.when_idle(after_cutting_off=True)
        raise
    errors = [answer.error for answer in answers if answer.error]
    ended = (before.requests or 0) + len(answers) - len(errors)
    grown = reader.when_idle(ended, after_cutting_off=bool(edges)).since(before)
    if hopeless and hopeless(grown):
        raise Abandoned(grown)
    timed = Pass(
        seconds=steady.slot_seconds / slots or wall,
        wall_seconds=wall,
        client_cpu_seconds=cpu,
        counters=grown,
        window=edges[1].since(edges[0]) if edges else None,
        counters_error=reader.error,
        tokens=[answer.tokens for answer in answers],
        ttft=[answer.ttft and round(answer.ttft, 6) for answer in answers],
        latency=[answer.latency and round(answer.latency, 6) for answer in answers],
        answer_hashes=[answer_hash(answer) for answer in answers],
        errors=[*errors, *steady.unmeasured_errors],
        miscounted=sum(len(answer.token_ids) not in (0, answer.tokens) for answer in answers),
        unmeasured_requests=steady.unmeasured,
        chunks=[answer.chunks for answer in answers],
        prompt_tokens=[len(answer.prompt_ids) for answer in answers],
        turns=[prompt.turn for prompt in prompts[: len(answers)] if prompt.turn],
        sampled=[
            place
            for place, prompt in enumerate(prompts[: len(answers)])
            if workload.replay and workload.sampling_of(prompt)["temperature"]
        ],
        most_tokens=max(one.sampling.get("max_tokens", workload.max_tokens) for one in prompts),
    )
    return timed, answers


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
