"""Logs of the usual APIs become whole requests, and what is not sent is named."""

import csv
import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from specctl.api.recipes import validate
from specctl.datasets.errors import BadData
from specctl.datasets.sample import take_sample
from specctl.datasets.stored import stored_name, stored_prompts, write_prompts
from specctl.experiment.request import Request, hash_requests
from specctl.recipe.model import Dataset
from tests.inputs.logs import (
    ARGUMENTS,
    FUNCTION,
    SCHEMA,
    TOOLS,
    assistant,
    call_and_result,
    findings,
    read,
    say,
    user,
)
from tests.inputs.project import TARGET, only, problems
from tests.support import CASE_FILES

ID = "call00001"
MESSAGES = [say("system", "Be brief."), user("Where?"), *call_and_result(ID)]
CHAT = {"model": "m", "messages": MESSAGES, "tools": TOOLS}
PARSER = {"serve": {"enable_auto_tool_choice": True, "tool_call_parser": "hermes"}}
# fmt: off
SHAPES = {
    "chat": CHAT | {"messages": [*MESSAGES, assistant("At the depot.")], "stream": True},
    "batch": {"custom_id": "a", "url": "/v1/chat/completions", "body": CHAT},
    "gateway": {"message": "request done", "request": {"headers": {}, "body": json.dumps(CHAT)}},
    "text in a cell": {"input": json.dumps(MESSAGES), "tools": json.dumps(TOOLS)},
    "functions": {"functions": [FUNCTION], "messages": [
        say("system", "Be brief."), user("Where?"),
        {"role": "assistant", "function_call": {"name": "find", "arguments": ARGUMENTS}},
        say("function", "depot")]},
    "responses": {"model": "m", "instructions": "Be brief.", "text": {"format": {"type": "text"}},
        "tools": [{"type": "function", **FUNCTION}], "input": [
        user([{"type": "input_text", "text": "Where?"}]),
        {"type": "function_call", "id": "f", "call_id": ID, "name": "find", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": ID, "output": "depot"}]},
    "anthropic": {"params": {"system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "find", "description": "Finds it.", "input_schema": SCHEMA}],
        "messages": [user("Where?"),
        assistant([{"type": "tool_use", "id": ID, "name": "find", "input": {"code": "P1"}}]),
        user([{"type": "tool_result", "tool_use_id": ID,
               "content": [{"type": "text", "text": "depot"}]}])]}},
    "sharegpt": {"system": "Be brief.", "tools": json.dumps([FUNCTION]), "conversations": [
        {"from": "human", "value": "Where?"},
        {"from": "function_call", "value": '{"name": "find", "arguments": {"code": "P1"}}'},
        {"from": "observation", "value": "depot"}, {"from": "gpt", "value": "At the depot."}]},
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
NAMED = {"type": "function", "function": {"name": "find"}}
FIELDS = [
    ({"response_format": FORMAT, "stop": "\n"}, {"response_format": FORMAT, "stop": "\n"}),
    ({"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, {"response_format": FORMAT}),
    ({"stop_sequences": ["END"], "tools": [], "tool_choice": "auto"}, {"stop": ["END"]}),
    ({"tools": TOOLS, "tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
     {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}),
    ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "find"}},
     {"tools": TOOLS, "tool_choice": NAMED}),
    ({"extra_body": {"guided_choice": ["a"]}}, {"structured_outputs": {"choice": ["a"]}}),
    ({"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}),
    ({"model": "x", "n": 4, "stream": False, "cache_salt": "s", "chat_template": "t",
      "chat_template_kwargs": {"chat_template": "t", "enable_thinking": False}},
     {"chat_template_kwargs": {"enable_thinking": False}}),
]
# fmt: on


def asks(number, **fields):
    return {"messages": [user(f"Question {number}?")], **fields}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_api_gives_the_same_request(project, shape):
    sample = read(project, [SHAPES[shape]])
    assert sample.prompts == [Request(MESSAGES, {"tools": TOOLS})]
    assert not sample.unsent


def test_one_log_may_mix_them_and_reads_the_same_once_locked(project):
    rows = [SHAPES[name] for name in ("chat", "batch", "gateway", "responses", "anthropic")]
    sample = read(project, rows)
    assert sample.prompts == [Request(MESSAGES, {"tools": TOOLS})] * 5
    assert read(project, rows, column=sample.column).prompts == sample.prompts


def test_a_gateways_own_lines_are_no_prompts(project):
    sample = read(project, [{"message": "started"}, SHAPES["gateway"]])
    assert sample.prompts == [Request(MESSAGES, {"tools": TOOLS})]
    assert sample.skips == "1 row with no prompt (line 1)"


def test_tables_hold_requests_too(project):
    text = io.StringIO()
    csv.writer(text).writerows([("id", "Request"), (1, json.dumps(CHAT))])
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([CHAT]), project.write("a.parquet", ""))
    for path in (project.write("a.csv", text.getvalue()), project.folder / "a.parquet"):
        prompts = take_sample(path, Dataset(source="a"), 9, 0).prompts
        assert prompts == [Request(MESSAGES, {"tools": TOOLS})]


@pytest.mark.parametrize(("fields", "shaping"), FIELDS)
def test_what_shapes_the_answer_gets_vllms_name(project, fields, shaping):
    assert read(project, [asks(1, **fields)]).prompts[0].shaping == shaping


@pytest.mark.parametrize("text", ['{"prompt": "a", "b": 1}', '[{"a": 1}]', "{not JSON", "[1]"])
def test_json_that_a_user_typed_stays_text(project, text):
    assert read(project, [{"input": text}]).prompts == [Request([user(text)])]


def test_what_is_not_sent_is_counted_without_its_text(project):
    rows = [
        {"body": asks(1, logit_bias={"1": 2}, mood="secret", user="u", tools="secret")},
        {"body": asks(2, mood="secret", tools=[{"type": "web_search"}], **{"a secret!": 1})},
    ]
    message = only(findings(project, rows), "fields-unsent").message
    assert message.endswith(
        "not sent: `mood` (2 rows), `logit_bias` (1 row), `tools` in a form that vLLM does not "
        "accept (1 row), (name not shown) (1 row), tools of type `web_search` (1 row)."
    )


def test_a_few_bad_rows_are_skipped_by_line_and_mostly_bad_ones_refused(project):
    picture = {"messages": [user([{"type": "image_url", "image_url": {"url": "a"}}])]}
    bad = ['{"messages": [{"role": "user", "content": "cut', "2026-01-01 restart", {"messages": 7}]
    rows = [asks(1), *bad, picture, asks(2), asks(3)]
    assert only(findings(project, rows), "rows-skipped").message.endswith(
        "left out 2 rows with text that is not valid JSON (lines 2, 3); 1 row with numbers or "
        "token ids instead of text (line 4); 1 row with an image, which the model does not take or "
        "`images: false` excludes (line 5)."
    )
    assert read(project, rows).prompts == read(project, map(asks, (1, 2, 3))).prompts
    assert "most of its rows" in only(findings(project, rows[:-1]), "dataset-unreadable").message


@pytest.mark.parametrize("text", ["4711", "req_8f3a", "9f" * 16])
def test_ids_in_the_place_of_prompts_are_flagged(project, text):
    rows = [{"prompt": one} for one in (text, "What is 2 + 2?", "Why was this redacted?")]
    found = only(findings(project, rows, template="Answer: {text}"), "placeholder-prompts")
    assert "1 of the 3 sampled prompts" in found.message


def test_replay_takes_valid_values_and_names_the_others(project):
    rows = [asks(1, temperature="0.7", max_output_tokens=9.0, top_p=5, seed=2**62 + 1, top_k=True)]
    own = {"temperature": 0.7, "max_tokens": 9, "seed": 2**62 + 1}
    assert read(project, rows, replay=True).prompts[0].sampling == own
    assert "`top_p` outside" in only(findings(project, rows), "fields-unsent").message
    assert read(project, rows).prompts[0].sampling == own
    assert read(project, rows, replay=False).prompts[0].sampling == {}


def test_references(project):
    rows = [asks(1, gold="So 2.\n#### 1,200"), asks(2, gold=0), asks(3)]
    prompts = read(project, rows, reference="gold").prompts
    assert {prompt.reference for prompt in prompts} == {"1200", "0", None}
    assert "in 1 row" in only(findings(project, rows, reference="gold"), "values-missing").message
    assert problems(findings(project, rows, reference="glod")) == ["dataset-column"]


@pytest.mark.parametrize("name", ["gsm8k", "math500"])
def test_built_in_references(project, shared, name):
    path = shared / "datasets" / f"{name}_test.jsonl"
    project.recipe(method="ngram", dataset=str(path), load={"prompts": 2000})
    answers = [json.loads(line)["answer"] for line in path.read_text().splitlines()]
    if name == "gsm8k":
        answers = [answer.split("#### ")[1].replace(",", "") for answer in answers]
    prompts = project.check(offline=True).resolved.prompts[name]
    assert sorted(prompt.reference for prompt in prompts) == sorted(answers)


def test_the_developer_role_is_sent_unchanged(project):
    messages = [say("system", "Be brief."), say("developer", "Use French."), user("Where?")]
    assert read(project, [{"messages": messages}]).prompts == [Request(messages)]


def test_a_named_encoding(project):
    project.write("a.txt", "Dzień dobry".encode("cp1250"))

    def check(encoding):
        project.recipe(method="ngram", dataset={"source": "./a.txt", "encoding": encoding})
        return project.check(offline=True)

    assert check("cp1250").resolved.prompts == {"a": [Request([user("Dzień dobry")])]}
    assert problems(check("cp1250").findings) == []
    assert problems(check("utf-8").findings) == ["dataset-unreadable"]
    dataset = {"source": "./a.txt", "encoding": "zip"}
    assert problems(project.findings(method="ngram", dataset=dataset)) == ["invalid-value"]


@pytest.mark.parametrize(
    ("family", "choice", "serve", "fix"),
    [
        ("qwen3", "auto", {}, "`tool_call_parser: hermes`"),
        ("qwen3", "required", {"tool_call_parser": "hermes"}, "`enable_auto_tool_choice: true` u"),
        ("qwen3", "none", {}, None),
        ("gpt_oss", "auto", {}, None),
    ],
)
def test_tools_need_a_parser(project, family, choice, serve, fix):
    recipe = {
        "model": TARGET | {"model_type": family},
        "serve": serve,
        "network": family == "gpt_oss",
    }
    found = findings(project, [asks(1, tools=TOOLS, tool_choice=choice)], recipe)
    assert fix in only(found, "tool-parser-missing").fix if fix else problems(found) == []


def test_lengths_count_tools_and_a_rows_own_answer(project):
    wordy = asks(1, tools=[FUNCTION | {"description": "word " * 30_000}])
    assert problems(findings(project, [wordy], PARSER)) == ["prompt-too-long"]
    found = findings(project, [asks(1, max_tokens=9000)], replay=True)
    assert "9000 output tokens" in only(found, "prompt-too-long").message
    recipe = {"serve": {"max_model_len": 512}}
    assert problems(findings(project, [asks(1, max_tokens=9)], recipe, replay=True)) == []


def is_accepted_once_stored(project, prompts):
    sha256 = hash_requests(prompts)
    write_prompts(project.folder / stored_name(sha256), prompts)
    return stored_prompts(project.folder, sha256) == prompts


@pytest.mark.parametrize("part", ["shaping", "sampling"])
def test_stored_prompts_set_no_more_than_a_row_can(project, part):
    assert not is_accepted_once_stored(project, [Request([user("a")], **{part: {"n": 9}})])


def spoiled(value, draw):
    """The row, with now and then a value of another type in any place."""
    if draw(st.integers(0, 24)) == 1:
        return draw(st.sampled_from([None, 7, True, "", "{", "\ud800", [], [[]], [7], {"a": {}}]))
    if isinstance(value, dict):
        return {key: spoiled(inner, draw) for key, inner in value.items()}
    return [spoiled(item, draw) for item in value] if isinstance(value, list) else value


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.data(), st.sampled_from([None, "chat"]))
def test_any_row_is_read_or_refused_and_what_is_read_can_be_stored(project, data, group_by):
    shapes = st.sampled_from([*SHAPES.values(), *(asks(1, **fields) for fields, _ in FIELDS)])
    row = data.draw(shapes) | {"chat": 1, "seed": 1, "response": {"choices": [{"text": "a"}]}}
    try:
        sample = read(project, [spoiled(row, data.draw)] * 2, replay=True, group_by=group_by)
    except BadData:
        return
    assert is_accepted_once_stored(project, sample.prompts)


CASES = {
    "log-input-is-json-text/generations": "",
    "one-row-refuses-file/old-calls": "",
    "one-row-refuses-file/one-image": "1 row with an image",
    "placeholder-prompts/bench": "3 rows with a placeholder that",
    "system-and-media-dropped/context": "`context` (1 row)",
    "system-and-media-dropped/instructions": "",
    "system-and-media-dropped/media": "no row can be sent: 1 row with an image",
    "system-and-media-dropped/system": "",
    "text-shapes-refused/responses-batch": "",
    "text-shapes-refused/tool-blocks": "",
    "text-shapes-refused/turn-objects": "",
    "text-shapes-refused/typed-value": "",
    "tools-dropped/batch": "tool parser",
    "tools-dropped/finetune": "tool parser",
    "wrong-cause/book": "Save the sheet as CSV",
    "wrong-cause/trace": "holds no text",
}


@pytest.mark.parametrize("case", CASES)
def test_faults_from_public_files(case):
    found = validate(CASE_FILES / f"inputs/{case}.recipe.yaml", offline=True).findings
    found = [one for one in found if one.excerpt and one.excerpt.startswith("dataset")]
    assert [CASES[case] in f"{one.message} {one.fix}" for one in found] == [True][
        : len(CASES[case])
    ]
    assert any(one.severity == "error" for one in found) == ("wrong-" in case or "/media" in case)
