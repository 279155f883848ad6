"""The load of one trial: which prompts, how many at once, and how they are sampled."""

from typing import Any

from specctl.common.files import hash_data
from specctl.common.model import Model
from specctl.experiment.request import Request

# Stored results are filed under a hash of these. Any other field counts only where it is set.
_ALWAYS_IN_KEY = {
    *("dataset", "prompts", "prompts_sha256", "concurrency", "temperature", "max_tokens"),
    *("top_p", "seed", "ignore_eos", "chat_template_kwargs", "warmup", "repeats"),
}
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
    concurrency: int
    temperature: float
    max_tokens: int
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

    def sampling_of(self, request: Request) -> dict[str, Any]:
        """Every value is given, since the model's generation_config.json would fill gaps."""
        ours = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": self.max_tokens}
        return _PLAIN_SAMPLING | ours | request.sampling

    @property
    def key(self) -> str:
        keyed = _ALWAYS_IN_KEY | set(self.model_dump(exclude_defaults=True))
        return hash_data(self.model_dump(mode="json", include=keyed))[:12]

    @property
    def label(self) -> str:
        return workload_label(self.dataset, self.concurrency, self.temperature)


def workload_label(dataset: str, concurrency: int, temperature: float) -> str:
    warm = f", temperature {temperature:g}" if temperature else ""
    return f"{dataset}, concurrency {concurrency}{warm}"
