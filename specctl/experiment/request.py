"""One request, as a dataset gives it and a run stores it."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from specctl.common.files import hash_data

Messages = list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Request:
    """What a row asks of the model. The workload adds the sampling values."""

    messages: Messages

    @property
    def body(self) -> dict[str, Any]:
        """Its part of a chat completion's body."""
        return {"messages": self.messages}

    @property
    def characters(self) -> int:
        return sum(len(message["content"] or "") for message in self.messages)

    def to_line(self) -> bytes:
        return json.dumps(self.body).encode() + b"\n"

    @classmethod
    def from_line(cls, line: bytes) -> "Request":
        return cls(**json.loads(line))


def hash_requests(requests: Iterable[Request]) -> str:
    """The pin of a lock's prompts."""
    return hash_data([request.messages for request in requests])
