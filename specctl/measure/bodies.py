"""The bodies of a pass's requests."""

import json
import uuid
from collections.abc import Sequence
from typing import Any

from specctl.experiment.request import Request
from specctl.experiment.setting import SERVED_NAME
from specctl.experiment.workload import Workload

_SEED_STRIDE = 1_000_003


class Bodies:
    """Numbers past the last prompt go round again, and negative ones count back from it."""

    def __init__(self, workload: Workload, prompts: Sequence[Request], number: int = 0) -> None:
        self._prompts, self._salt = prompts, uuid.uuid4().hex
        self._first_seed = workload.seed + number * _SEED_STRIDE
        self._max_tokens = workload.max_tokens
        # Every sampling value is sent, since the model's generation_config.json would fill gaps.
        self._shared: dict[str, Any] = {
            "model": SERVED_NAME,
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
        }

    def __call__(self, index: int, max_tokens: int | None = None) -> bytes:
        lap, place = divmod(index, len(self._prompts))
        own = {
            "max_tokens": min(self._max_tokens, max_tokens or self._max_tokens),
            "seed": abs(self._first_seed + index),
            # No request finds its own prompt in the prefix cache, from another lap or pass.
            "cache_salt": f"{self._salt}{lap or ''}",
        }
        return json.dumps({**self._shared, **self._prompts[place].body, **own}).encode()


def request_bodies(
    workload: Workload, prompts: Sequence[Request], number: int = 0, max_tokens: int | None = None
) -> list[bytes]:
    body = Bodies(workload, prompts, number)
    return [body(index, max_tokens) for index in range(len(prompts))]
