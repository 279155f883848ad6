"""The parts of a log."""

import json

from specctl.datasets.sample import take_sample
from specctl.recipe.model import Dataset

SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}
FUNCTION = {"name": "find", "description": "Finds it.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = '{"code": "P1"}'


def say(role, text):
    return {"role": role, "content": text}


def user(text):
    return say("user", text)


def assistant(text):
    return say("assistant", text)


def call_and_result(name):
    call = {"id": name, "type": "function", "function": {"name": "find", "arguments": ARGUMENTS}}
    return [assistant(None) | {"tool_calls": [call]}, say("tool", "depot") | {"tool_call_id": name}]


def write(project, rows):
    """Text stands in the file as it is."""
    lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
    return project.write("log.jsonl", "\n".join(lines) + "\n")


def read(project, rows, count=99, **keys):
    return take_sample(write(project, rows), Dataset(source="log.jsonl", **keys), count, 0)


def findings(project, rows, recipe=None, **keys):
    write(project, rows)
    dataset = {"source": "./log.jsonl", **keys}
    return project.findings(method="ngram", dataset=dataset, **recipe or {})
