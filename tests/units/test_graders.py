"""Marks on single answers, and how a stream's tool calls and reasoning reach them."""

import json
import threading
from array import array
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise

import pytest

from benchmarks.servers import workload
from specctl.analysis.quality.graders import Grading
from specctl.analysis.quality.graders.accuracy import is_right
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer
from specctl.measure.divergence import Comparer
from specctl.measure.stream import AnswerStream

ASK = [{"role": "user", "content": "Weather in Oslo?"}]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def tools(schema=CITY, **more):
    functions = [{"name": "weather", "parameters": schema}, {"name": "time"}]
    return {"tools": [{"type": "function", "function": one} for one in functions], **more}


def json_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def graded(shaping, text="", calls=(), finish_reason="stop", tokens=5, reference=None):
    grading = Grading(workload(1, 16, 1), [Request(ASK, shaping, reference=reference)])
    made = [{"name": name, "arguments": arguments} for name, arguments in calls]
    grading.add([Answer(text=text, tool_calls=made, finish_reason=finish_reason, tokens=tokens)])
    return {name: row[0] for name, row in grading.grades.passes[0].items()}, grading


@pytest.mark.parametrize(
    ("calls", "choice", "valid"),
    [
        ([("weather", '{"city": "Oslo"}')], "auto", True),
        ([("time", "")], "auto", True),
        ([("wether", '{"city": "Oslo"}')], "auto", False),
        ([("weather", '{"city": "Oslo"')], "auto", False),
        ([("weather", '{"city": 3}')], "auto", False),
        ([("time", "[]")], "auto", False),
        ([("time", '{"at": NaN}')], "auto", False),
        ([("time", "{}"), ("weather", "{}")], "auto", False),
        ([("time", "{}")], {"type": "function", "function": {"name": "weather"}}, False),
        ([], "required", False),
        ([], "auto", None),
    ],
)
def test_tool_calls(calls, choice, valid):
    marks, _ = graded(tools(tool_choice=choice), calls=calls)

    assert (marks["calls_tools"], marks.get("valid_tool_calls")) == (bool(calls), valid)


@pytest.mark.parametrize(
    ("shaping", "text", "valid"),
    [
        (json_format(CITY), '{"city": "Oslo"}', True),
        (json_format(CITY), '{"town": "Oslo"}', False),
        (json_format(CITY), '```json\n{"city": "Oslo"}\n```', False),
        (json_format(CITY), '<think>{ hm</think>\n{"city": "Oslo"}', True),
        (json_format(CITY), '{"city": "</think>"}', True),
        (json_format({"type": "array", "items": [{"type": "string"}]}), "[1]", False),
        (json_format({"$ref": "#/$defs/c", "$defs": {"c": CITY}}), "{}", False),
        ({"response_format": {"type": "json_object"}}, "[1]", False),
        ({"response_format": {"type": "json_object"}}, "[" * 100_000, False),
        ({"response_format": {"type": "text"}}, "hello", None),
        ({"structured_outputs": {"json": json.dumps(CITY)}}, "{}", False),
    ],
    ids=range(11),
)
def test_json_answers(shaping, text, valid):
    marks, grading = graded(shaping, text)

    assert marks.get("valid_json") == valid
    assert not grading.findings(private=False)


@pytest.mark.parametrize(("reason", "tokens"), [("length", 16), ("tool_calls", 16)])
def test_an_answer_that_was_cut_off_is_not_judged(reason, tokens):
    shaping = tools() | json_format(CITY)
    marks, _ = graded(shaping, "", [("weather", '{"ci')], reason, tokens, reference="3")

    assert marks == {"finished": False}


@pytest.mark.parametrize(
    "schema", [{"type": "dict"}, {"$ref": "#"}, {"pattern": "("}, {"$ref": "#/no"}, 7, "{"]
)
def test_a_broken_schema_is_named_unless_the_run_is_private(schema):
    marks, grading = graded(tools(schema), calls=[("weather", "{}")])

    assert marks["valid_tool_calls"]
    assert "prompt 1, tool 'weather': " in grading.findings(private=False)[0].message
    assert grading.findings(private=True)[0].message.endswith("JSON: prompt 1.")


def test_a_reference_to_another_schema_is_never_fetched(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    (tmp_path / "city.json").write_text(json.dumps(CITY))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        places = (f"http://127.0.0.1:{server.server_port}/c", (tmp_path / "city.json").as_uri())
        found = [graded(json_format({"$ref": at}), "{}")[1].findings(False) for at in places]
        server.shutdown()

    assert not asked
    assert all("its $ref " in finding.message for (finding,) in found)


@pytest.mark.parametrize(
    ("text", "reference", "right"),
    [
        (r"So \boxed{1,250} dollars, in 3 days.", "1250", True),
        (r"First \boxed{17}, no: \boxed{\$18.00}", "She makes 9 * 2 = 18.\n#### 18", True),
        ("The answer is 18 dollars for 9 eggs.", "18", True),
        ("**Answer:** 9 * 2 = 18", "18", True),
        ("It takes 3 days, and costs $1,250.", "1250", True),
        ("That leaves 20-18", "-18", False),
        ("It is -18.", "18", False),
        (r"18, so \boxed{180}", "18", False),
        (r"\boxed{18\pi}", "18", False),
        (r"\boxed{0}", "0", True),
        ("No idea.", "0", False),
        (r"\boxed{\dfrac{1}{2}}", "0.5", True),
        (r"\boxed{\frac{4}{3}}", r"\frac43", True),
        (r"\boxed{\frac{4}{5}}", r"1\frac{4}{5}", False),
        (r"\boxed{(3,\frac{\pi}{2})}", r"\left( 3, \frac{\pi}{2} \right)", True),
        (r"\boxed{(3,4)}", "(3,4]", False),
        (r"\boxed{11\sqrt{2}}", r"11\sqrt2", True),
        (r"\boxed{90}", r"90^\circ", True),
        (r"\boxed{5}", "x=5", True),
        (r"\boxed{32348}", r"\$32,\!348", True),
        (r"\boxed{864}", r"864 \mbox{ inches}^2", True),
        (r"\boxed{\text{evelyn}}", r"\text{Evelyn}", True),
        (r"\boxed{C}", r"\text{(C)}", True),
        ("The answer is (B) Paris.", "B", True),
        ("A cat would say B.", "A", False),
        (" paris. ", "Paris", True),
        ("Not Paris", "Paris", False),
        (r"\boxed{1/0}", "1", False),
        ("9" * 5000, "9", False),
    ],
    ids=range(29),
)
def test_accuracy(text, reference, right):
    assert is_right(text, reference) == right


@pytest.mark.parametrize(("name", "worked"), [("math500", "solution"), ("gsm8k", "answer")])
def test_published_solutions_are_right_and_their_neighbours_are_not(shared, name, worked):
    lines = (shared / "datasets" / f"{name}_test.jsonl").read_text().splitlines()
    rows = [(row[worked], row["answer"].rpartition("#### ")[2]) for row in map(json.loads, lines)]
    others = [(text, b) for (text, a), (_, b) in pairwise(rows) if a != b]

    assert [answer for text, answer in rows if not is_right(text, answer)] == []
    assert sum(is_right(*pair) for pair in others) <= 1  # such as 30 and 30 degrees


def test_a_stream_gives_its_tool_calls_and_keeps_its_reasoning_apart():
    def event(delta):
        return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode()

    def call(index, **function):
        return event({"tool_calls": [{"index": index, "function": function}]})

    stream = AnswerStream()
    stream.feed(event({"role": "assistant", "content": ""}), 0.1)
    stream.feed(call(0, name="weather"), 0.2)
    stream.feed(call(0, arguments='{"city"') + call(1, name="time", arguments=None), 0.3)
    stream.feed(call(0, name="weather", arguments=': "Oslo"}'), 0.4)
    stream.feed(event({"reasoning": "Hm.", "content": "Done"}), 0.5)
    answer = stream.finish(0.6)

    assert (answer.ttft, answer.text) == (0.2, "<think>Hm.</think>Done")
    assert answer.tool_calls == [
        {"name": "weather", "arguments": '{"city": "Oslo"}'},
        {"name": "time", "arguments": ""},
    ]


class Scorer:
    """Token 1 is by far the likeliest, and 2 and 3 tie."""

    def post(self, path, body):
        top = {"token_id:1": -0.01, "token_id:2": -6.0, "token_id:3": -6.0, "token_id:4": -9.0}
        return {"choices": [{"logprobs": {"top_logprobs": [top]}}]}


@pytest.mark.parametrize(
    ("request_", "got", "gaps"),
    [
        (Request(ASK), [7, 3], [5.99]),
        (Request(ASK, json_format(CITY)), [7, 3], [0]),
        (Request(ASK, json_format(CITY)), [7, 4], [3]),
        (Request(ASK, sampling={"presence_penalty": 1.5}), [7, 3], [None]),
        (Request(ASK, sampling={"repetition_penalty": 1.0}), [7, 3], [5.99]),
        (Request(ASK, {"stop": ["\n"]}), [7, 2, 9], []),
        (Request(ASK), [7, 2, 9], [None]),
    ],
)
def test_grammars_penalties_and_stop_strings_do_not_pass_for_wrong_tokens(request_, got, gaps):
    comparer = Comparer([array("i", [7, 2])], {0: request_})
    comparer.add([Answer(array("i", [5]), array("i", got), finish_reason="stop")])
    found = comparer.score(Scorer(), private=True)

    assert (found.differing, [one.gap for one in found.divergences]) == (len(gaps), gaps)
