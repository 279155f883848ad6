"""A row as a lock of format 1 reads it. Any change here would alter what such a lock sends."""

import json
import re
from typing import Any

from specctl.datasets.columns import CONVERSATIONS, cell, column_key
from specctl.datasets.messages import plain
from specctl.datasets.reading import BadRow
from specctl.experiment.request import Messages

_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}


def messages_in(row: Any, column: str | None, template: str) -> Messages:
    """Empty for a row without a prompt."""
    prompt = _prompt_in(row, column) if isinstance(row, dict) and column is not None else row
    if isinstance(prompt, dict):
        if not {"messages", "prompt"} & set(prompt):
            raise BadRow("an object with no `messages` or `prompt`")
        prompt = prompt.get("messages") or prompt.get("prompt")
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str):
        prompt = prompt[0]
    if prompt is None or (isinstance(prompt, str) and not prompt.strip()):
        return []
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if not isinstance(prompt, list):
        raise BadRow("a prompt that is not text")
    messages = [_message(turn) for turn in prompt]
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()
    if messages and isinstance(text := messages[-1]["content"], str):
        messages[-1]["content"] = template.replace("{text}", text)
    return messages


def _prompt_in(row: dict[str, Any], column: str) -> Any:
    prompt, key = cell(row, column), column_key(column)
    if key == "instruction" and prompt and isinstance(prompt, str):
        rest = cell(row, "input") or cell(row, "context")
        return f"{prompt}\n\n{rest}" if rest else prompt
    if key in CONVERSATIONS and isinstance(prompt, str) and re.match(r"\[\s*\{", prompt):
        try:
            return json.loads(prompt)
        except (ValueError, RecursionError):
            raise BadRow("a conversation that is not valid JSON") from None
    return prompt


def _message(turn: Any) -> dict[str, Any]:
    if not isinstance(turn, dict) or not {"role", "from"} & set(turn):
        raise BadRow("a message with no `role`")
    role = str(turn.get("role") or turn.get("from")).lower()
    content = turn.get("content", turn.get("value"))
    if isinstance(content, list):
        if not all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            raise BadRow("a message with a part that is not text")
        content = "\n".join(part["text"] for part in content)
    calls = {key: turn[key] for key in ("name", "tool_calls", "tool_call_id") if turn.get(key)}
    if not (isinstance(content, str) or (content is None and "tool_calls" in calls)):
        raise BadRow("a message with no text")
    return {"role": _ROLES.get(role, role), "content": content and plain(content), **calls}
