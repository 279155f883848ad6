"""A load client that shares no code with specctl's, to check that one against."""

import asyncio
import json
import random
import re
import time
from dataclasses import dataclass, field

import aiohttp
import numpy as np


@dataclass
class Answer:
    """Its times are seconds on the monotonic clock."""

    sent: float = field(default_factory=time.monotonic)
    first: float = 0
    last: float = 0
    tokens: int = 0
    chunks: int = 0

    @property
    def ttft_ms(self):
        return 1000 * (self.first - self.sent)

    @property
    def tpot_ms(self):
        return 1000 * (self.last - self.first) / (self.tokens - 1) if self.tokens > 1 else 0

    @property
    def latency_ms(self):
        return 1000 * (self.last - self.sent)


def connect(socket):
    connector = aiohttp.UnixConnector(str(socket), limit=0, keepalive_timeout=2)
    return aiohttp.ClientSession(
        "http://localhost", connector=connector, timeout=aiohttp.ClientTimeout()
    )


async def ask(session, body):
    answer, streamed = Answer(), {"stream": True, "stream_options": {"include_usage": True}}
    async with session.post("/v1/chat/completions", json=body | streamed) as response:
        response.raise_for_status()
        async for line in response.content:
            if b'"completion_tokens"' in line:
                answer.tokens = json.loads(line[len("data:") :])["usage"]["completion_tokens"]
            elif line.startswith(b"data: {"):
                answer.first = answer.first or time.monotonic()
                answer.chunks += 1
    answer.last = time.monotonic()
    assert answer.tokens, "the stream ended without its usage"
    return answer


async def counted(session):
    """The time, the tokens that the server has generated, and the steps of requests that took."""
    async with session.get("/metrics") as response:
        now, text = time.monotonic(), await response.text()
    generated, accepted = (
        sum(map(float, re.findall(rf"^vllm:{name}_total\S* (\S+)", text, re.MULTILINE)))
        for name in ("generation_tokens", "spec_decode_num_accepted_tokens")
    )
    return np.array([now, generated, generated - accepted])


async def closed_loop(socket, conversations, users, lead_in, seconds, requests):
    """The time measured, tokens and steps per second, and the answers that ended meanwhile.

    It begins once the users have had `lead_in` tokens each, and lasts for at least so many
    `seconds` and `requests`. `conversations` has no end.
    """
    answers = []

    async def user(session, place):
        body = next(conversations)[0]  # Unequal lengths keep the users out of step.
        await ask(session, body | {"max_tokens": 1 + 128 * place // users})
        for bodies in conversations:
            for body in bodies:
                answers.append(await ask(session, body))

    async with connect(socket) as session, asyncio.TaskGroup() as group:
        idle = await counted(session)
        tasks = [group.create_task(user(session, place)) for place in range(users)]
        while ((began := await counted(session)) - idle)[1] < users * lead_in:
            await asyncio.sleep(1)
        answers.clear()
        await asyncio.sleep(seconds)
        while len(answers) < requests:
            await asyncio.sleep(1)
        elapsed, tokens, steps = await counted(session) - began
        for task in tasks:
            task.cancel()
    return elapsed, tokens / elapsed, steps / elapsed, answers


async def open_loop(socket, conversations, rate, seconds, lead_in=10):
    """The answers to the Poisson arrivals of `seconds`. Others arrive before and after them."""

    async def talk(session):
        return [await ask(session, body) for body in next(conversations)]

    chance, began, due, tasks, measured = random.Random(1), time.monotonic(), 0, [], []
    async with connect(socket) as session:
        while due < lead_in + seconds or not all(task.done() for task in measured):
            due += chance.expovariate(rate)
            await asyncio.sleep(began + due - time.monotonic())
            tasks.append(asyncio.create_task(talk(session)))
            if lead_in <= due < lead_in + seconds:
                measured.append(tasks[-1])
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return [answer for task in measured for answer in task.result()]
