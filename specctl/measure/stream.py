"""One streamed answer, put together from server-sent events."""

import re
from array import array
from typing import Any

from pydantic_core import from_json

from specctl.experiment.reasoning import with_reasoning
from specctl.experiment.samples import Answer

_BATCH_BYTES = 32 * 1024
_EVENT = re.compile(rb"^data: *+(?!\[DONE\])(.+)", re.MULTILINE)


class AnswerStream:
    """Takes bytes split anywhere. Once the first token is timed, it parses in large batches."""

    def __init__(self) -> None:
        self.answer = Answer()
        self._pending = bytearray()
        self._pieces: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[int, tuple[list[str], list[str]]] = {}  # pieces of name and arguments
        self._counted: int | None = None
        self._last_chunk = 0.0

    def feed(self, data: bytes, elapsed: float) -> None:
        self._pending += data
        answer = self.answer
        if answer.ttft is not None and (b'"delta"' in data or b'"text"' in data):
            answer.gaps.append(elapsed - self._last_chunk)
            self._last_chunk = elapsed
        if answer.ttft is None or len(self._pending) > _BATCH_BYTES:
            self._parse(self._pending.rfind(b"\n") + 1)
            has_begun = answer.token_ids or self._pieces or self._reasoning or self._calls
            if answer.ttft is None and has_begun:
                answer.ttft = self._last_chunk = elapsed

    def finish(self, elapsed: float) -> Answer:
        answer = self.answer
        self._parse(self._pending.rfind(b"\n") + 1 if answer.is_aborted else len(self._pending))
        answer.is_aborted &= answer.finish_reason is None
        answer.finish_reason = "length" if answer.is_aborted else answer.finish_reason
        answer.latency = elapsed
        answer.text = with_reasoning("".join(self._reasoning), "".join(self._pieces))
        answer.tool_calls = [
            {"name": "".join(name), "arguments": "".join(arguments)}
            for name, arguments in self._calls.values()
        ]
        # Chunks are never counted: with speculation, one holds several tokens.
        answer.tokens = len(answer.token_ids) if self._counted is None else self._counted
        if answer.finish_reason in (None, "abort", "error"):
            reason = answer.finish_reason or "no finish reason"
            answer.error = answer.error or f"the stream ended early ({reason})"
        return answer

    def _parse(self, length: int) -> None:
        events = _EVENT.findall(self._pending, 0, length)
        del self._pending[:length]
        try:
            for event in from_json(b"[" + b",".join(events) + b"]", cache_strings="keys"):
                self._take(event)
        except (ValueError, TypeError, AttributeError, OverflowError, KeyError) as failure:
            self.answer.error = self.answer.error or f"the stream cannot be read: {failure}"

    def _take(self, event: dict[str, Any]) -> None:
        answer = self.answer
        for choice in event.get("choices") or ():
            if ids := choice.get("token_ids"):
                answer.token_ids.extend(ids)
                answer.chunks += 1
            delta = choice.get("delta") or {}
            if piece := delta.get("content"):
                self._pieces.append(str(piece))
            if piece := delta.get("reasoning") or delta.get("reasoning_content"):
                self._reasoning.append(str(piece))
            for call in delta.get("tool_calls") or ():
                self._take_call(call.get("index") or 0, call.get("function") or {})
            if reason := choice.get("finish_reason"):
                answer.finish_reason = str(reason)
        if prompt := event.get("prompt_token_ids"):
            answer.prompt_ids = array("i", prompt)
        if usage := event.get("usage"):
            self._counted = int(usage["completion_tokens"])
        if problem := event.get("error"):
            answer.error = f"the server sent an error: {error_text(problem)}"

    def _take_call(self, index: int, function: dict[str, Any]) -> None:
        name, arguments = self._calls.setdefault(index, ([], []))
        if (piece := function.get("name")) and piece != "".join(name):  # Some parsers repeat it.
            name.append(str(piece))
        arguments.append(str(function.get("arguments") or ""))


def error_text(body: Any) -> str:
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return str(body)[:500]
