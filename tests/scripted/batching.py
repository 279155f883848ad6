"""A stand-in for vLLM that batches as it does, and whose true speed can be computed.

A step's cost grows with the open requests and with N, answers' lengths have a long tail, prompts
differ in how well they are drafted, and each boot is a little faster or slower. As a program it
serves like `vllm serve`, with the `Model` in the JSON file named by SCRIPT.
"""

import asyncio
import json
import os
import random
import sys
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from aiohttp import web


@dataclass(frozen=True)
class Model:
    step: float = 0.008  # seconds, whatever the batch
    per_token: float = 0.00005  # for each token verified
    per_draft: float = 0.0004  # for each position drafted
    prefill: float = 0.003  # for each request admitted
    median_length: float = 30
    length_spread: float = 0.9  # of its logarithm
    runaway_share: float = 0.0  # of answers, which run to max_tokens
    runaway_acceptance: float | None = None  # Otherwise they are easy to draft.
    curt_share: float = 0.0  # of answers, which end at once
    acceptance: float = 0.7
    acceptance_spread: float = 0.08  # between prompts
    drift: float = 0.0  # between boots

    def true_speed(self, prompts, n, concurrency, max_tokens):
        """Tokens per second of a full closed loop that goes over these prompts for ever."""
        answers = [steps_of(self, prompt, n, max_tokens) for prompt in prompts]
        steps = sum(map(len, answers))
        # A request arrives just after a step has begun, and so waits for the next.
        rounds = (steps + len(answers) * (concurrency > 1)) / concurrency
        seconds = rounds * (self.step + n * self.per_draft) + len(answers) * self.prefill
        return sum(map(sum, answers)) / (seconds + steps * (1 + n) * self.per_token)


@lru_cache(maxsize=200_000)
def steps_of(model, prompt, n, max_tokens):
    """The tokens that each step yields. The first is the prefill's."""
    chance = random.Random(prompt)
    length = 2 + round(model.median_length * chance.lognormvariate(0, model.length_spread))
    hits = chance.gauss(model.acceptance, model.acceptance_spread)
    if (kind := chance.random()) < model.runaway_share:
        length, hits = max_tokens, model.runaway_acceptance or max(hits, 0.9)
    elif kind > 1 - model.curt_share:
        length = 1
    steps, left = [1], min(length, max_tokens) - 1
    while left:
        accepted = next((place for place in range(n) if chance.random() > hits), n)
        steps.append(min(left, accepted + 1))
        left -= steps[-1]
    return tuple(steps)


class Engine:
    def __init__(self, model, n, slowness=1.0):
        self.model, self.n, self.slowness = model, n, slowness
        self.counts, self.open, self.task = Counter(), {}, None

    async def generate(self, prompt, max_tokens, on_step):
        """Calls `on_step` with each step's number of tokens."""
        ended = asyncio.get_running_loop().create_future()
        self.open[ended] = [steps_of(self.model, prompt, self.n, max_tokens), 0, on_step]
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._run())
        try:
            await ended
        finally:
            self.open.pop(ended, None)

    async def _run(self):
        model, n, clock = self.model, self.n, asyncio.get_running_loop().time
        due = clock()  # Kept apart from the clock, so that late wake-ups do not add up.
        while batch := list(self.open.items()):
            admitted = sum(request[1] == 0 for _, request in batch)
            cost = model.step + n * model.per_draft + len(batch) * (1 + n) * model.per_token
            due += (cost + admitted * model.prefill) * self.slowness
            await asyncio.sleep(due - clock())
            for ended, request in batch:
                if not ended.done():
                    self._advance(ended, request)

    def _advance(self, ended, request):
        steps, place, on_step = request
        on_step(steps[place])
        request[1] += 1
        self.counts["generation_tokens_total"] += steps[place]
        if self.n and place:
            self.counts[steps[place] - 1] += 1
        if request[1] == len(steps):
            self.counts["request_success_total"] += 1
            del self.open[ended]
            ended.set_result(None)

    def metrics(self):
        drafts = {k: v for k, v in self.counts.items() if isinstance(k, int)}
        counts = {k: self.counts[k] for k in ("generation_tokens_total", "request_success_total")}
        counts["num_requests_running"] = len(self.open)
        if self.n:
            counts["spec_decode_num_drafts_total"] = sum(drafts.values())
            counts["spec_decode_num_draft_tokens_total"] = self.n * sum(drafts.values())
            counts["spec_decode_num_accepted_tokens_total"] = sum(k * v for k, v in drafts.items())
        for place in range(self.n):
            name = f'spec_decode_num_accepted_tokens_per_pos_total{{position="{place}"}}'
            counts[name] = sum(v for k, v in drafts.items() if k > place)
        return "".join(f"vllm:{name} {value}\n" for name, value in counts.items())


def application(engine):
    def event(data):
        return f"data: {json.dumps(data)}\n\n".encode()

    async def chat(request):
        body, steps, sent = await request.json(), asyncio.Queue(), 0
        response = web.StreamResponse()
        await response.prepare(request)
        prompt = body["messages"][-1]["content"]
        length = sum(steps_of(engine.model, prompt, engine.n, body["max_tokens"]))
        async with asyncio.TaskGroup() as group:
            group.create_task(engine.generate(prompt, body["max_tokens"], steps.put_nowait))
            while sent < length:
                ids = list(range(sent, sent := sent + await steps.get()))
                end = {"finish_reason": "stop"} if sent == length else {}
                choice = {"delta": {"content": "x"}, "token_ids": ids, **end}
                await response.write(event({"choices": [choice]}))
        return response

    async def metrics(_):
        return web.Response(text=engine.metrics())

    async def version(_):
        return web.json_response({"version": "0.32.0"})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/metrics", metrics)])
    app.add_routes([web.get("/health", version), web.get("/version", version)])
    return app


def main(arguments):
    if arguments == ["--version"]:
        return print("0.32.0")
    flags = dict(pairwise(arguments))
    n = json.loads(flags.get("--speculative-config", "{}")).get("num_speculative_tokens", 0)
    script = Path(os.environ["SCRIPT"])
    model = Model(**json.loads(script.read_text()))
    slowness = random.lognormvariate(0, model.drift)
    with script.with_name("boots.jsonl").open("a") as boots:
        boots.write(json.dumps({"n": n, "slowness": slowness}) + "\n")
    app = application(Engine(model, n, slowness))
    return web.run_app(app, path=flags["--uds"], handler_cancellation=True, shutdown_timeout=0)


if __name__ == "__main__":
    main(sys.argv[1:])
