"""From a row, in any of the usual shapes, to the messages that are sent."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from specctl.datasets.reading import BadData
from specctl.experiment.request import Messages

# Columns of an earlier rank win; two of one rank are a choice for the user.
_CONVERSATIONS = ("messages", "conversations", "conversation")
_RANKS = (
    _CONVERSATIONS,
    ("prompt", "prompts", "question", "questions", "problem", "instruction", "query", "turns"),
    ("text", "input", "content", "message"),
    ("body",),
)
PROMPT_COLUMNS = tuple(name for rank in _RANKS for name in rank)
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}


def column_key(name: str) -> str:
    return " ".join(name.lstrip("\ufeff").replace("_", " ").lower().split())


def choose_column(row: Mapping[str, Any], asked: str | None) -> str:
    if asked in row:
        return str(asked)
    for rank in ((column_key(asked),),) if asked else _RANKS:
        matches = [name for name in row if column_key(name) in rank]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise unclear_column(list(row), asked)
    if len(row) == 1 and not asked:
        return next(iter(row))
    raise unclear_column(list(row), asked)


def unclear_column(names: Sequence[str], asked: str | None) -> BadData:
    choices = ", ".join(f"`{name.strip()[:40]}`" for name in names[:30])
    problem = f"it has no column `{asked}`" if asked else "it is unclear which column is the prompt"
    fix = f"Its columns are {choices}. Write `dataset: {{source: FILE, column: NAME}}`."
    return BadData(problem, fix, "dataset-column")


def prompt_in(row: Any, column: str | None) -> Any:
    if not isinstance(row, dict) or column is None:
        return row
    prompt, key = _cell(row, column), column_key(column)
    if key == "instruction" and prompt and isinstance(prompt, str):
        # Alpaca and Dolly split a prompt in two.
        rest = _cell(row, "input") or _cell(row, "context")
        return f"{prompt}\n\n{rest}" if rest else prompt
    if key in _CONVERSATIONS and isinstance(prompt, str) and re.match(r"\[\s*\{", prompt):
        try:
            return json.loads(prompt)  # A table's cell can hold a conversation only as text.
        except (ValueError, RecursionError):
            raise ValueError("a conversation that is not valid JSON") from None
    return prompt


def _cell(row: Mapping[str, Any], column: str) -> Any:
    if column in row:
        return row[column]
    return next((row[name] for name in row if column_key(name) == column_key(column)), None)


def to_messages(prompt: Any, template: str) -> Messages | None:
    """None for an empty prompt. Raises ValueError for what is no prompt at all."""
    if isinstance(prompt, dict):  # The body of a request in an OpenAI batch file.
        if not {"messages", "prompt"} & set(prompt):
            raise ValueError("an object with no `messages` or `prompt`")
        prompt = prompt.get("messages") or prompt.get("prompt")
    if isinstance(prompt, list) and prompt and isinstance(prompt[0], str):
        prompt = prompt[0]  # MT-Bench's later turns need the model's own answers.
    if prompt in (None, []) or (isinstance(prompt, str) and not prompt.strip()):
        return None
    if isinstance(prompt, str):
        return [{"role": "user", "content": template.replace("{text}", _plain(prompt))}]
    if not isinstance(prompt, list):
        raise ValueError(f"{prompt!r:.40}, which is not text")
    messages = [_message(turn) for turn in prompt]
    while messages and messages[-1]["role"] not in ("user", "tool"):
        messages.pop()  # The answer is the model's to give.
    if messages and isinstance(text := messages[-1]["content"], str):
        messages[-1]["content"] = template.replace("{text}", text)
    return messages or None


def is_conversation(turns: list[Any]) -> bool:
    """Whether these are messages as `to_messages` gives them."""
    return bool(turns) and all(
        isinstance(turn, dict) and "role" in turn and isinstance(turn.get("content", 0), str | None)
        for turn in turns
    )


def _message(turn: Any) -> dict[str, Any]:
    if not isinstance(turn, dict) or not {"role", "from"} & set(turn):
        raise ValueError("a message with no `role`")
    role = str(turn.get("role") or turn.get("from")).lower()
    content = turn.get("content", turn.get("value"))
    if isinstance(content, list):
        if not all(
            isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
        ):
            raise ValueError("a message with a part that is not text")
        content = "\n".join(part["text"] for part in content)  # as vLLM joins them
    calls = {key: turn[key] for key in ("name", "tool_calls", "tool_call_id") if turn.get(key)}
    if not (isinstance(content, str) or (content is None and "tool_calls" in calls)):
        raise ValueError("a message with no text")
    return {"role": _ROLES.get(role, role), "content": content and _plain(content), **calls}


def _plain(text: str) -> str:
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise ValueError("half of a character (a lone surrogate), which no tokenizer takes")
    return text.replace("\r\n", "\n")
