"""One timed pass over a workload's prompts, and the untimed requests around it."""

import hashlib
import json
import time
import uuid
from collections.abc import Sequence
from typing import Any

from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Counters, Pass
from specctl.experiment.setting import SERVED_NAME
from specctl.experiment.workload import Workload
from specctl.measure.client import Client, RequestFailed
from specctl.measure.counters import parse_counters
from specctl.measure.shapes import drain

_WARMUP_TOKENS = 32
_PROFILE_TOKENS = 32
_SETTLE_SECONDS = 2.0
_PROMPTS_COUNTED = 32
_SEED_STRIDE = 1_000_003


def request_bodies(
    workload: Workload, prompts: Sequence[Request], number: int = 0, max_tokens: int | None = None
) -> list[bytes]:
    """Every sampling value is sent, since the model's generation_config.json would fill gaps."""
    shared: dict[str, Any] = {
        "model": SERVED_NAME,
        "max_tokens": min(workload.max_tokens, max_tokens or workload.max_tokens),
        "temperature": workload.temperature,
        "top_p": workload.top_p,
        "top_k": 0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "ignore_eos": workload.ignore_eos,
        "chat_template_kwargs": workload.chat_template_kwargs,
        "stream": True,
        "stream_options": {"include_usage": True},
        "return_token_ids": True,
        "cache_salt": uuid.uuid4().hex,  # No pass finds another's prompts in the prefix cache.
    }
    first_seed = workload.seed + number * _SEED_STRIDE
    return [
        json.dumps({**shared, **prompt.body, "seed": first_seed + index}).encode()
        for index, prompt in enumerate(prompts)
    ]


def warm_up(client: Client, workload: Workload, prompts: Sequence[Request]) -> None:
    if workload.warmup:
        count = max(workload.warmup, workload.concurrency)
        chosen = [prompts[index % len(prompts)] for index in range(count)]
        client.chat(request_bodies(workload, chosen, 0, _WARMUP_TOKENS), workload.concurrency)


def timed_pass(
    client: Client, workload: Workload, prompts: Sequence[Request], number: int
) -> tuple[Pass, list[Answer]]:
    bodies = request_bodies(workload, prompts, number)
    before = _settled_counters(client)
    answers, seconds, cpu_seconds = client.drive(lambda s: drain(s, bodies, workload.concurrency))
    errors = [answer.error for answer in answers if answer.error]
    after = _settled_counters(client, (before.requests or 0) + len(answers) - len(errors))
    timed = Pass(
        seconds=seconds,
        client_cpu_seconds=cpu_seconds,
        counters=after.since(before),
        tokens=[answer.tokens for answer in answers],
        ttft=[answer.ttft and round(answer.ttft, 6) for answer in answers],
        latency=[answer.latency and round(answer.latency, 6) for answer in answers],
        answer_hashes=[answer_hash(answer) for answer in answers],
        errors=errors,
    )
    return timed, answers


def profiled_pass(client: Client, workload: Workload, prompts: Sequence[Request]) -> None:
    """One short batch: traces grow by megabytes a step."""
    bodies = request_bodies(workload, prompts[: workload.concurrency], 0, _PROFILE_TOKENS)
    client.post("/start_profile", {})
    client.chat(bodies, workload.concurrency)
    client.post("/stop_profile", {})


def length_problem(client: Client, workload: Workload, prompts: Sequence[Request]) -> str | None:
    """Have the server count the longest prompts, template included."""
    numbered = sorted(enumerate(prompts, 1), key=lambda pair: -len(str(pair[1])))
    for number, prompt in numbered[:_PROMPTS_COUNTED]:
        body = {"model": SERVED_NAME, "chat_template_kwargs": workload.chat_template_kwargs}
        try:
            counted = client.post("/tokenize", {**body, **prompt.body})
            length, limit = int(counted["count"]), int(counted["max_model_len"])
        except (RequestFailed, KeyError, TypeError):
            return None  # The requests themselves will tell.
        if length + workload.max_tokens > limit:
            return (
                f"prompt {number} of `{workload.dataset}` has {length} tokens, and with "
                f"{workload.max_tokens} tokens of answer does not fit in {limit}"
            )
    return None


def answer_hash(answer: Answer) -> str:
    content = answer.token_ids.tobytes() or answer.text.encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def _settled_counters(client: Client, requests: int = 0) -> Counters:
    """vLLM updates its counters just after it answers, so read until they stand still."""
    deadline, previous = time.monotonic() + _SETTLE_SECONDS, None
    while True:
        try:
            counters = parse_counters(client.get("/metrics"))
        except (RequestFailed, ValueError):
            return Counters()
        caught_up = counters.requests is None or counters.requests >= requests
        if (counters == previous and caught_up) or time.monotonic() > deadline:
            return counters
        previous = counters
        time.sleep(0.02)
