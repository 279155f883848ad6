"""A stand-in for vLLM that batches as it does, and whose true speed can be computed.

A step's cost grows with the open requests and with N, answers' lengths have a long tail, prompts
differ in how well they are drafted, and each boot is a little faster or slower. A prompt's prefill
costs by the token, less what the prefix cache holds. As a program it serves
like `vllm serve`, with the `Model` in the JSON file named by SCRIPT.
"""

import asyncio
import json
import os
import random
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from aiohttp import web

CHARACTERS_PER_TOKEN, BLOCK = 4, 16
WRONG_TOKEN = 99_999
LAP_MARKER = re.compile(r"\(-?\d+\) ")


@dataclass(frozen=True)
class Model:
    step: float = 0.008  # seconds, whatever the batch
    per_token: float = 0.00005  # for each token verified
    per_draft: float = 0.0004  # for each position drafted
    prefill: float = 0.003  # for each request admitted
    per_prompt_token: float = 0.0  # that is not in the prefix cache
    per_context_token: float = 0.0  # in each step, for each open request
    kv_tokens: int | None = None  # that the cache holds. Beyond it, the newest requests wait.
    context: int = 10**6  # the longest answer, where a request sets no limit
    median_length: float = 30
    length_spread: float = 0.9  # of its logarithm
    runaway_share: float = 0.0  # of answers, which run to max_tokens
    runaway_acceptance: float | None = None  # Otherwise they are easy to draft.
    curt_share: float = 0.0  # of answers, which end at once
    acceptance: float = 0.7
    acceptance_spread: float = 0.08  # between prompts
    hot_acceptance: float | None = None  # above temperature 0
    fades_after: int | None = None  # tokens of an answer, after which no draft is accepted
    drift: float = 0.0  # between boots
    breaks_above: int | None = None  # open requests, beyond which a draft's tokens are wrong

    def true_speed(self, prompts, n, concurrency, max_tokens, temperature=0):
        """Tokens per second of a full closed loop that goes over these prompts for ever.

        They share no prefix, and the KV cache holds them all.
        """
        answers = [steps_of(self, prompt, n, max_tokens, temperature) for prompt in prompts]
        steps = sum(map(len, answers))
        # A request arrives just after a step has begun, and so waits for the next.
        rounds = (steps + len(answers) * (concurrency > 1)) / concurrency
        seconds = rounds * (self.step + n * self.per_draft) + len(answers) * self.prefill
        for prompt, answer in zip(prompts, answers, strict=True):
            length = len(prompt) // CHARACTERS_PER_TOKEN
            seconds += length * self.per_prompt_token
            seconds += len(answer) * (length + sum(answer) / 2) * self.per_context_token
        return sum(map(sum, answers)) / (seconds + steps * (1 + n) * self.per_token)


@lru_cache(maxsize=200_000)
def steps_of(model, prompt, n, max_tokens, temperature=0, ignore_eos=False):
    """The tokens that each step yields. The first is the prefill's."""
    chance, max_tokens = random.Random(LAP_MARKER.sub("", prompt)), max_tokens or model.context
    length = 2 + round(model.median_length * chance.lognormvariate(0, model.length_spread))
    hits = chance.gauss(
        (temperature and model.hot_acceptance) or model.acceptance, model.acceptance_spread
    )
    if (kind := chance.random()) < model.runaway_share:
        length, hits = max_tokens, model.runaway_acceptance or max(hits, 0.9)
    elif kind > 1 - model.curt_share:
        length = 1
    steps, left = [1], (max_tokens if ignore_eos else min(length, max_tokens)) - 1
    faded_at = left - (model.fades_after or left)
    while left:
        hits = hits if left > faded_at else 0
        accepted = next((place for place in range(n) if chance.random() > hits), n)
        steps.append(min(left, accepted + 1))
        left -= steps[-1]
    return tuple(steps)


@dataclass
class Running:
    steps: tuple
    on_step: Callable
    context: int  # tokens so far
    uncached: int | None  # tokens to prefill, or None once that is done
    place: int = 0


def prompt_of(body):
    if "prompt" in body:
        return "?" * CHARACTERS_PER_TOKEN * len(body["prompt"])
    return "".join(message["content"] or "" for message in body["messages"])


class Engine:
    def __init__(self, model, n, slowness=1.0):
        self.model, self.n, self.slowness = model, n, slowness
        self.counts, self.open, self.task, self.cache = Counter(), {}, None, set()

    def answer_to(self, body):
        limit, temperature = body.get("max_tokens"), body.get("temperature", 0)
        if "prompt" in body:
            seed = f"{len(body['prompt'])} {limit}"
            return steps_of(self.model, seed, self.n, limit, temperature, ignore_eos=True)
        return steps_of(self.model, body["messages"][-1]["content"], self.n, limit, temperature)

    async def generate(self, body, on_step):
        """Calls `on_step` with each step's number of tokens, until it returns True."""
        ended, prompt = asyncio.get_running_loop().create_future(), prompt_of(body)
        length = len(prompt) // CHARACTERS_PER_TOKEN
        cached = 0 if "prompt" in body else self._look_up(prompt, body.get("cache_salt"))
        self.counts.update(prefix_cache_queries_total=length, prefix_cache_hits_total=cached)
        self.open[ended] = Running(self.answer_to(body), on_step, length, length - cached)
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._run())
        try:
            await ended
        finally:
            self.open.pop(ended, None)

    def _look_up(self, prompt, salt):
        """The tokens that the prefix cache holds: whole blocks, under a chained hash."""
        digest, cached, size = salt, 0, BLOCK * CHARACTERS_PER_TOKEN
        for end in range(size, len(prompt), size):
            digest = hash((digest, prompt[end - size : end]))
            cached += BLOCK * (digest in self.cache)
            self.cache.add(digest)
        return cached

    async def _run(self):
        model, n, clock = self.model, self.n, asyncio.get_running_loop().time
        due = clock()  # Kept apart from the clock, so that late wake-ups do not add up.
        while batch := self._scheduled():
            cost = model.step + n * model.per_draft + len(batch) * (1 + n) * model.per_token
            for _, request in batch:
                cost += request.context * model.per_context_token
                if request.uncached is not None:
                    cost += model.prefill + request.uncached * model.per_prompt_token
                    request.uncached = None
            due += cost * self.slowness
            await asyncio.sleep(due - clock())
            for ended, request in batch:
                if not ended.done():
                    self._advance(ended, request)

    def _scheduled(self):
        """First come, first served. A request that is preempted must be computed again."""
        batch, free = list(self.open.items()), self.model.kv_tokens
        for place, (_, request) in enumerate(batch if free else ()):
            if (free := free - request.context) < 0 and place:
                for _, waiting in batch[place:]:
                    if waiting.uncached is None:
                        waiting.uncached = waiting.context
                        self.counts["num_preemptions_total"] += 1
                return batch[:place]
        return batch

    def _advance(self, ended, request):
        tokens = request.steps[request.place]
        is_aborted = request.on_step(tokens)
        self.counts["generation_tokens_total"] += tokens
        if self.n and request.place:
            self.counts[tokens - 1] += 1
        request.place += 1
        request.context += tokens
        if is_aborted or request.place == len(request.steps):
            self.counts["request_success_total"] += not is_aborted
            del self.open[ended]
            ended.set_result(None)

    def metrics(self):
        drafts = {k: v for k, v in self.counts.items() if isinstance(k, int)}
        totals = ("generation_tokens_total", "request_success_total", "num_preemptions_total")
        counts = {k: self.counts[k] for k in totals}
        counts |= {k: v for k, v in self.counts.items() if str(k).startswith("prefix_cache")}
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
        length = sum(engine.answer_to(body))
        reason = "length" if length == body.get("max_tokens", engine.model.context) else "stop"
        prompt_ids = [0] * (len(prompt_of(body)) // CHARACTERS_PER_TOKEN)
        await response.write(event({"choices": [], "prompt_token_ids": prompt_ids}))
        async with asyncio.TaskGroup() as group:
            group.create_task(engine.generate(body, steps.put_nowait))
            while sent < length:
                ids = list(range(sent, sent := sent + await steps.get()))
                if engine.n and len(engine.open) > (engine.model.breaks_above or len(engine.open)):
                    ids = [WRONG_TOKEN] * len(ids)
                end = {"finish_reason": reason} if sent == length else {}
                text = {"text": "x"} if "prompt" in body else {"delta": {"content": "x"}}
                choice = {**text, "token_ids": ids, **end}
                await response.write(event({"choices": [choice]}))
        return response

    async def metrics(_):
        return web.Response(text=engine.metrics())

    async def version(_):
        return web.json_response({"version": "0.32.0"})

    async def score(request):
        """The target agrees with every token but the wrong one."""
        if (body := await request.json()).get("stream"):
            return await chat(request)
        if not engine.model.breaks_above:
            raise web.HTTPNotFound
        prompt = body["prompt"]
        top = {f"token_id:{prompt[-1] + 1}": -0.1, f"token_id:{WRONG_TOKEN}": -19.0}
        return web.json_response({"choices": [{"logprobs": {"top_logprobs": [top]}}]})

    app = web.Application()
    app.add_routes([web.post("/v1/completions", score)])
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
