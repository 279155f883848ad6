"""The rows of one conversation as its requests, each built on the recorded history."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from math import isfinite
from typing import Any

from specctl.datasets.columns import cell, column_key, decoded, is_blank
from specctl.datasets.entries import Entry
from specctl.datasets.messages import ASKING, append, link_calls, role_of, to_messages
from specctl.datasets.reading import BadRow
from specctl.experiment.request import Messages, Request

UNANSWERED = "earlier turns that have no recorded answer"

_ORDERS = (
    *("turn", "turn index", "turn number", "turn id", "message index", "seq"),
    *("timestamp", "ts", "time", "created at", "created", "start time", "starttime"),
)
_ANSWERS = ("response", "response_body", "completion", "output", "answer", "reply", "assistant")


def order_of(row: Any) -> float | None:
    """A row's place in its conversation, where it states one: logs are not always in order."""
    cells = {column_key(name): one for name, one in row.items()} if isinstance(row, dict) else {}
    for value in (cells[name] for name in _ORDERS if name in cells):
        with suppress(ValueError, TypeError, OverflowError):
            if isfinite(number := float(value)):
                return number
        with suppress(ValueError):
            moment = datetime.fromisoformat(str(value))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def add_answer(entry: Entry, row: Any) -> None:
    """Append the answer that was recorded beside the request."""
    if entry.is_whole or entry.is_message or entry.messages[-1]["role"] not in ASKING:
        return
    answer = next((one for name in _ANSWERS if not is_blank(one := cell(row, name))), None)
    with suppress(BadRow):  # The next turn is then counted as one without its history.
        messages = to_messages(_answer_turns(answer), entry.left_out)
        entry.messages += [one for one in messages if one["role"] == "assistant"]


def _answer_turns(answer: Any) -> list[Any]:
    value = decoded(answer)
    if isinstance(value, Mapping):
        if role_of(value):
            return [value]
        if isinstance(choices := value.get("choices"), list) and choices:
            return _answer_turns(choices[0])
        for key in ("body", "message", "output", "content", "text"):
            if value.get(key) and (value is answer or "id" in value or key == "body"):
                return _answer_turns(value[key])
    if isinstance(value, list) and any(map(role_of, value)):
        return value
    if isinstance(answer, int | float):
        answer = str(answer)
    return [{"role": "assistant", "content": answer}] if isinstance(answer, str | list) else []


def requests_of(entries: Sequence[Entry], left_out: Counter[str]) -> Iterator[Request]:
    if any(entry.is_message for entry in entries):
        found = _each_turn([], _joined(entries))
    elif len(entries) > 1 and _hold_their_history(entries):
        found = (_request(entry, asked) for entry in entries if (asked := _asked(entry.messages)))
    else:
        found = _exchanges(entries, left_out)
    for turn, request in enumerate(found, 1):
        link_calls(request.messages)
        yield replace(request, turn=turn)


def _hold_their_history(entries: Sequence[Entry]) -> bool:
    asked = [[m for m in _asked(entry.messages) if m["role"] != "system"] for entry in entries]
    return any(entry.is_whole for entry in entries) or any(
        (0 < len(before) < len(after) and after[: len(before)] == before)
        or any(a["role"] == "assistant" and b["role"] == "user" for a, b in pairwise(after))
        for before, after in pairwise(asked)
    )


def _joined(entries: Sequence[Entry]) -> Entry:
    whole = Entry()
    for entry in entries:
        for message in entry.messages:
            if message["role"] != "system" or message not in whole.messages[:1]:
                only_calls = message["content"] is None
                append(whole.messages, message, joins_calls=only_calls)
        whole.shaping |= entry.shaping
        whole.sampling |= entry.sampling
        whole.reference = entry.reference or whole.reference
    return whole


def _exchanges(entries: Sequence[Entry], left_out: Counter[str]) -> Iterator[Request]:
    history: Messages = []
    has_gap = False
    for entry in entries:
        if entry.messages[0]["role"] == "system":
            history = [entry.messages[0], *(one for one in history if one["role"] != "system")]
            entry = replace(entry, messages=entry.messages[1:])
        for request in _each_turn(history, entry):
            left_out[UNANSWERED] += has_gap
            yield request
        if entry.messages and entry.messages[-1]["role"] == "assistant":
            history = history + entry.messages
        else:
            has_gap = True


def _each_turn(history: Messages, entry: Entry) -> Iterator[Request]:
    """A request wherever the model answered, or is yet to. The reference is the last one's."""
    roles = [message["role"] for message in entry.messages]
    last = len(_asked(entry.messages))
    for end, (role, following) in enumerate(pairwise([*roles, None]), 1):
        if end == last:
            yield _request(entry, history + entry.messages[:end])
        elif role in ASKING and following == "assistant":
            yield replace(_request(entry, history + entry.messages[:end]), reference=None)


def _asked(messages: Messages) -> Messages:
    ends = (end for end in range(len(messages), 0, -1) if messages[end - 1]["role"] in ASKING)
    return messages[: next(ends, 0)]


def _request(entry: Entry, messages: Messages) -> Request:
    return Request(messages, entry.shaping, entry.sampling, reference=entry.reference)
