"""The untimed requests around a trial's passes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer
from specctl.experiment.setting import SERVED_NAME
from specctl.experiment.workload import SHORT_ANSWER, Workload
from specctl.measure.bodies import request_bodies
from specctl.measure.client import Client, RequestFailed
from specctl.measure.passes import timed_pass

_CHECKED = 32
GREEDY_TOKENS = 1024  # at least. A model that is meant to sample may never end a greedy answer.
_PROMPTS_COUNTED, _CHARACTERS_PER_TOKEN = 32, 4


def warm_up(client: Client, workload: Workload, prompts: Sequence[Request]) -> None:
    if workload.warmup:
        count = max(workload.warmup, workload.concurrency or 1)
        chosen = [prompts[index % len(prompts)] for index in range(count)]
        bodies = request_bodies(workload, chosen, 0, SHORT_ANSWER, workload.has_seeds)
        client.chat(bodies, workload.at_once)


def first_answers(client: Client, workload: Workload, prompts: Sequence[Request]) -> list[Answer]:
    """For the checks on answers, where an overloaded pass has left none."""
    batch = workload.model_copy(update={"rate": None, "drain": True, "survey": None})
    return timed_pass(client, PassPlan(batch, prompts[:_CHECKED]))[1]


def greedy_answers(
    client: Client,
    workload: Workload,
    prompts: Sequence[Request],
    most_tokens: int,
    count: int | None = None,
) -> tuple[Workload, list[Request], list[Answer]]:
    """The first prompts at temperature 0 and without penalties, and the answers to them."""
    prompts = list(islice(cycle(prompts), count)) if count else prompts[:_CHECKED]
    greedy = workload.model_copy(
        update={"temperature": 0, "sampling": {}, "stated": [*workload.stated, "temperature"]}
    )
    limits = [workload.sampling_of(prompt)["max_tokens"] for prompt in prompts]
    asked = [replace(p, sampling={"max_tokens": n}) for p, n in zip(prompts, limits, strict=True)]
    answers = client.chat(
        request_bodies(greedy, asked, 1),
        workload.survey or workload.at_once,
        lambda answer: len(answer.token_ids) >= most_tokens,
    )
    for answer in answers:
        del answer.token_ids[most_tokens:]
    return greedy, asked, answers


def as_stored(greedy: Answer) -> Answer:
    """Its start, which every run has, wherever it cut its own greedy answers."""
    return replace(greedy, token_ids=greedy.token_ids[:GREEDY_TOKENS])


def profiled_pass(client: Client, workload: Workload, prompts: Sequence[Request]) -> None:
    """One short batch: traces grow by megabytes a step."""
    batch = prompts[: workload.at_once]
    bodies = request_bodies(workload, batch, 0, SHORT_ANSWER, workload.has_seeds)
    client.post("/start_profile", {})
    client.chat(bodies, workload.at_once)
    client.post("/stop_profile", {})


def length_problem(client: Client, workload: Workload, prompts: Sequence[Request]) -> str | None:
    """Have the server count the longest prompts, template included."""

    def answer_tokens(prompt: Request) -> int:
        return int(workload.sampling_of(prompt)["max_tokens"] or SHORT_ANSWER)

    def characters(prompt: Request) -> int:
        return len(str(prompt.body)) + _CHARACTERS_PER_TOKEN * answer_tokens(prompt)

    numbered = sorted(enumerate(prompts, 1), key=lambda pair: -characters(pair[1]))
    for number, prompt in numbered[:_PROMPTS_COUNTED]:
        try:
            counted = client.post("/tokenize", {**workload.body_of(prompt), "model": SERVED_NAME})
            length, limit = int(counted["count"]), int(counted["max_model_len"])
        except (RequestFailed, KeyError, TypeError):
            return None  # The requests themselves will tell.
        if length + answer_tokens(prompt) > limit:
            return (
                f"Prompt {number} of `{workload.dataset}` has {length} tokens. With "
                f"{answer_tokens(prompt)} output tokens, it does not fit in the "
                f"max_model_len of {limit}."
            )
    return None
