"""One timed pass over a workload's prompts."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle, islice
from math import inf

import numpy as np

from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import turn_numbers
from specctl.experiment.samples import Answer, Counters, Pass
from specctl.loads import load_of
from specctl.loads.base import Enough, Paced, Send, Traffic, Wanted
from specctl.loads.runaways import Runaways
from specctl.measure.bodies import Bodies
from specctl.measure.client import Client
from specctl.measure.counters import CounterReader

_QUANTILES = 1000
# Gets the counters' growth each second: True ends the pass, False the looking, None neither.
Hopeless = Callable[[Counters], bool | None]


class Abandoned(Exception):
    """The pass was ended as hopeless, on the strength of these counters."""

    def __init__(self, counters: Counters) -> None:
        self.counters = counters


def timed_pass(
    client: Client,
    plan: PassPlan,
    number: int = 1,
    wanted: Wanted | None = None,
    hopeless: Hopeless | None = None,
    runaways: Runaways | None = None,
) -> tuple[Pass, list[Answer]]:
    """Measure the prompts in order: all of them, as many as are `wanted`, or as the pacing says.

    Also gives the answers to the first prompts, of which an overload leaves none.
    """
    workload, prompts, watch = plan.workload, plan.prompts, runaways or Runaways()
    reader, edges = CounterReader(client), list[Counters]()
    bodies = Bodies(workload, prompts, number, workload.has_seeds)

    async def at_edge() -> None:
        edges.append(await reader.now())

    def is_runaway(answer: Answer) -> bool:
        return not bodies.most_tokens and watch.is_one(answer)

    if plan.is_survey or not workload.drain:  # An offline batch starts with an empty cache.
        client.chat(bodies.priming(), 1)
    before = reader.when_idle()

    def load(send: Send) -> Awaitable[Paced]:
        async def watched(body: bytes, is_enough: Enough | None = None) -> Answer:
            either = (lambda one: is_enough(one) or is_runaway(one)) if is_enough else is_runaway
            watch.begun += 1
            watch.note(answer := await send(body, either))
            return answer

        goes_on = wanted or (lambda sent, _: sent < len(prompts))
        traffic = Traffic(
            watched, bodies, number, goes_on, at_edge, plan.pacing, plan.under_way, plan.most_chunks
        )
        shape = load_of(workload).pace(traffic)
        return _unless_hopeless(shape, reader, before, hopeless) if hopeless else shape

    try:
        paced, wall, cpu = client.drive(load)
    except Abandoned:
        reader.when_idle(after_cutting_off=True)
        raise
    answers, is_in_order, chunks = paced.answers, paced.is_in_order, client.chunks
    aborted = [place for place, answer in enumerate(answers) if answer.is_aborted]
    ended = (before.requests or 0) + sum(bool(a.latency and not a.error) for a in answers)
    grown = reader.when_idle(ended - len(aborted), bool(edges or aborted)).since(before)
    if hopeless and hopeless(grown):
        raise Abandoned(grown)
    asked = list(islice(cycle(prompts), len(answers) * is_in_order))
    has_window = len(edges) == 2 and (is_in_order or plan.under_way)
    timed = Pass(
        seconds=paced.seconds or wall,
        wall_seconds=wall,
        client_cpu_seconds=cpu,
        counters=grown,
        window=edges[1].since(edges[0]) if has_window else None,
        slots=len(plan.under_way) or None,
        counters_error=reader.error,
        tokens=[answer.tokens for answer in answers],
        ttft=[answer.ttft and round(answer.ttft, 6) for answer in answers],
        latency=[answer.latency and round(answer.latency, 6) for answer in answers],
        answer_hashes=[answer_hash(a) if is_in_order and a.latency else "" for a in answers],
        errors=[*(answer.error for answer in answers if answer.error), *paced.unmeasured_errors],
        miscounted=sum(len(a.token_ids) not in (0, a.tokens) and not a.is_aborted for a in answers),
        unmeasured_requests=paced.unmeasured,
        chunks=[answer.chunks for answer in answers],
        prompt_tokens=[len(answer.prompt_ids) for answer in answers],
        turns=turn_numbers(asked),
        sampled=[
            place
            for place, prompt in enumerate(asked)
            if workload.replay and workload.sampling_of(prompt)["temperature"]
        ],
        most_tokens=bodies.most_tokens,
        cut=sum(answer.finish_reason == "length" for answer in answers),
        aborted=aborted,
        gaps=_quantiles(answers),
        steps_per_chunk=max(1, ((grown.generated or 0) - (grown.accepted or 0)) / (chunks or inf)),
        is_survey=plan.is_survey,
        token_ids=[answer.token_ids for answer in answers] if plan.is_survey else [],
        arrivals=paced.arrivals,
    )
    return timed, answers[: len(prompts) * is_in_order]


def answer_hash(answer: Answer) -> str:
    text = answer.text + str(answer.tool_calls or "")
    content = answer.token_ids.tobytes() or text.encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def _quantiles(answers: Sequence[Answer]) -> list[float]:
    """Of the gaps between chunks. There may be millions, so only so many are kept."""
    gaps = np.sort(np.concatenate([np.zeros(0, "f"), *(np.asarray(a.gaps) for a in answers)]))
    kept = min(len(gaps), _QUANTILES)
    return [round(float(gaps[(2 * at + 1) * len(gaps) // (2 * kept)]), 6) for at in range(kept)]


async def _unless_hopeless(
    shape: Awaitable[Paced], reader: CounterReader, before: Counters, hopeless: Hopeless
) -> Paced:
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
