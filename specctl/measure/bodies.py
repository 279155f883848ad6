"""The bodies of a pass's requests."""

import json
import uuid
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from specctl.experiment.request import Request, conversation_ranges
from specctl.experiment.setting import SERVED_NAME
from specctl.experiment.workload import Workload
from specctl.measure.prefixes import Prefix, shared_prefixes

_SEED_STRIDE = 1_000_003
_PRIMING_LAP, _MOST_PRIMED = -999, 32


class Completion(bytes):
    """A body whose prompt is token ids. All others are chat requests."""


class Bodies:
    """Numbers past the last prompt go round again, and negative ones count back from it.

    Seeds make sampled answers repeatable. But vLLM's V1 runner samples seeded requests one by one,
    and without its FlashInfer or AITER kernel, so requests that are only timed should have none.
    """

    def __init__(
        self, workload: Workload, prompts: Sequence[Request], number: int = 0, seeded: bool = True
    ) -> None:
        self._workload, self._prompts, self._salt = workload, prompts, uuid.uuid4().hex
        self._first_seed, self._seeded = workload.seed + number * _SEED_STRIDE, seeded
        self.conversations = conversation_ranges(prompts)
        self._starts = [turns.start for turns in self.conversations]
        limits = [workload.sampling_of(prompt)["max_tokens"] for prompt in prompts]
        self.most_tokens: int | None = max(limits) if all(limits) else None

    def turns_of(self, conversation: int) -> list[int]:
        lap, place = divmod(conversation, len(self.conversations))
        return [lap * len(self._prompts) + index for index in self.conversations[place]]

    def turns_after(self, index: int) -> list[int]:
        lap, place = divmod(index, len(self._prompts))
        conversation = lap * len(self.conversations) + bisect(self._starts, place) - 1
        return [turn for turn in self.turns_of(conversation) if turn > index]

    def __call__(self, index: int, max_tokens: int | None = None) -> bytes:
        prompt, keys = self._request(index, max_tokens)
        return json.dumps(self._workload.body_of(prompt) | keys).encode()

    def continued(self, index: int, token_ids: Sequence[int], tokens: int) -> Completion:
        """So many more tokens after these, which are the request's prompt and an answer's start."""
        keys = self._request(index, tokens)[1] | {"prompt": [*token_ids], "ignore_eos": True}
        return Completion(json.dumps(keys).encode())

    def _request(self, index: int, max_tokens: int | None) -> tuple[Request, dict[str, Any]]:
        """Its prompt, and the keys that chat and plain completions share."""
        lap, place = divmod(index, len(self._prompts))
        prompt, workload = self._prompts[place], self._workload
        seed = {"seed": abs(self._first_seed + index)} if self._seeded else {}
        sampling = seed | workload.sampling_of(prompt)
        if limits := [*filter(None, (sampling.pop("max_tokens"), max_tokens))]:
            sampling["max_tokens"] = min(limits)
        # A repeat finds in the prefix cache what it shares with others, and never its own copy.
        salt = self._salt
        if prompt.turn and not workload.shares_prefixes:
            salt += f"{lap}.{bisect(self._starts, place)}"
        elif lap and (shared := self._shared[bisect(self._starts, place) - 1]):
            prompt = shared.marked(prompt, lap)
        elif lap:
            salt += str(lap)
        ours = {
            "model": SERVED_NAME,
            "ignore_eos": workload.ignore_eos,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
            "cache_salt": salt,
        }
        return prompt, sampling | ours

    def priming(self) -> list[bytes]:
        """Requests that put the commonest shared prefixes into the cache, as in service."""
        places = {one: at for one, at in zip(self._shared, self._starts, strict=True) if one}
        commonest = Counter(filter(None, self._shared)).most_common(_MOST_PRIMED)
        first = _PRIMING_LAP * len(self._prompts)
        return [self(first + places[one], 1) for one, count in commonest if count > 1]

    @cached_property
    def _shared(self) -> list[Prefix | None]:
        return shared_prefixes([self._prompts[start] for start in self._starts])


def request_bodies(
    workload: Workload,
    prompts: Sequence[Request],
    number: int = 0,
    max_tokens: int | None = None,
    seeded: bool = True,
) -> list[bytes]:
    body = Bodies(workload, prompts, number, seeded)
    return [body(index, max_tokens) for index in range(len(prompts))]
