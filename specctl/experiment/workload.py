"""The load of one trial: which prompts, how many at once or how often, and how they are sampled."""

import json
from typing import Any, Final, Literal

from pydantic import Field

from specctl.common.files import hash_data
from specctl.common.model import Model
from specctl.experiment.request import Request
from specctl.experiment.slo import Slo

HIGHEST: Final = "max"  # as a rate: the highest that meets the `slo`

SHORT_ANSWER = 32  # tokens, for untimed requests. Every prompt must leave room for so many.

# Stored results are filed under a hash of these. Any other field counts only where it is set.
_ALWAYS_IN_KEY = {
    *("dataset", "prompts", "prompts_sha256", "concurrency", "temperature", "max_tokens"),
    *("top_p", "seed", "ignore_eos", "chat_template_kwargs", "warmup", "repeats"),
}
_UNTIMED_AT_A_RATE = 16
_USUAL_SECONDS = 300
_PLAIN_SAMPLING = {
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class Workload(Model):
    """All that decides the requests of a trial."""

    dataset: str
    prompts: int  # in a whole pass
    prompts_sha256: str | None
    concurrency: int | None  # None at a rate
    temperature: float
    max_tokens: int | None  # None: answers run to their end
    top_p: float
    seed: int
    ignore_eos: bool
    chat_template_kwargs: dict[str, Any]
    warmup: int
    repeats: int | None  # None: for as long as the precision needs
    drain: bool = True  # as in every record of format 1
    precision: float | None = None
    max_seconds: float | None = None
    every_prompt: bool = False  # The recipe gave their number, so precision does not cut it.
    replay: bool = False  # Rows bring sampling values of their own.
    stated: list[str] = []  # the values and template arguments here that beat a row's own even so
    sampling: dict[str, float] = {}  # the server's other defaults, such as `top_k`
    rate: float | Literal["max"] | None = None  # of arrivals, per second
    slo: Slo | None = None  # only where it decides when a pass or a curve ends
    survey: int | None = None  # the concurrency of the survey that is its first pass
    every_slot: bool = False  # It is timed at its whole concurrency, even on a full KV cache.
    # Whether its timed requests have seeds. None: unless seeds slow the server.
    seeded: bool | None = Field(True, exclude_if=lambda seeded: seeded is True)
    shares_prefixes: bool = False  # between its conversations, which release 0.2 kept apart
    curve: bool = False  # It is left out if a lower concurrency has ended the curve.

    def sampling_of(self, request: Request) -> dict[str, Any]:
        """Every value is sent, so that a lock means the same on any server."""
        ours = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": self.max_tokens}
        own = {name: value for name, value in request.sampling.items() if name not in self.stated}
        return _PLAIN_SAMPLING | self.sampling | ours | own

    def body_of(self, request: Request) -> dict[str, Any]:
        """All that the chat template sees. A row's own arguments win, except those `stated`."""
        own = request.shaping.get("chat_template_kwargs", {})
        kept = {name: value for name, value in own.items() if name not in self.stated}
        body = request.body | {"chat_template_kwargs": self.chat_template_kwargs | kept}
        if "reasoning_effort" in self.stated:  # vLLM prefers it to the template's argument.
            body.pop("reasoning_effort", None)
        return body

    @property
    def time_limit(self) -> float:
        return self.max_seconds or _USUAL_SECONDS

    @property
    def has_seeds(self) -> bool:
        """Whether its timed requests do. They need none where a survey supplies the answers."""
        return not self.survey and self.seeded is not False

    @property
    def is_batched(self) -> bool:
        """Whether the answers that are checked shared their batches."""
        return (self.survey or self.at_once) > 1

    @property
    def answers_key(self) -> str:
        """Equal for the workloads that share a survey, and so the answers that are checked."""
        any_load = dict.fromkeys(("concurrency", "rate", "slo"))
        any_load |= {"curve": False, "every_slot": False}
        return (self.model_copy(update=any_load) if self.survey else self).key

    @property
    def at_once(self) -> int:
        """How many requests may share a batch. At a rate, it sizes only what is not timed."""
        return self.concurrency or _UNTIMED_AT_A_RATE

    @property
    def is_capacity(self) -> bool:
        return self.rate == HIGHEST

    @property
    def load_label(self) -> str:
        return _load_label(self.concurrency, self.rate)

    @property
    def template_label(self) -> str:
        arguments = sorted(self.chat_template_kwargs.items())
        return ", ".join(f"{name}={json.dumps(value)}" for name, value in arguments)

    @property
    def traffic(self) -> tuple[str, float, str]:
        """Equal for the workloads that send the same requests under different loads."""
        return self.dataset, self.temperature, self.template_label

    @property
    def key(self) -> str:
        keyed = _ALWAYS_IN_KEY | set(self.model_dump(exclude_defaults=True))
        return hash_data(self.model_dump(mode="json", include=keyed))[:12]

    @property
    def label(self) -> str:
        label = workload_label(self.dataset, self.concurrency, self.temperature, self.rate)
        return f"{label}, {self.template_label}".removesuffix(", ")


def workload_label(
    dataset: str,
    concurrency: int | None,
    temperature: float,
    rate: float | Literal["max"] | None = None,
) -> str:
    warm = f", temperature {temperature:g}" if temperature else ""
    return f"{dataset}, {_load_label(concurrency, rate)}{warm}"


def _load_label(concurrency: int | None, rate: float | Literal["max"] | None) -> str:
    if rate is None:
        return f"concurrency {concurrency}"
    return "highest rate" if rate == HIGHEST else f"{rate:g} requests/s"
