"""Quality from end to end, with a server that answers as it is told."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest

from specctl.measure import sampling
from specctl.runner.boot import output_check, trial
from tests.support import by_n, codes

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = {"tools": [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]}


def call(arguments):
    parts = ({"name": "weather"}, {"arguments": arguments})
    return [{"tool_calls": [{"index": 0, "function": part}]} for part in parts]


@pytest.fixture
def prompts(scripted, monkeypatch):
    """Twelve prompts, each with the fields that a function of its number gives."""
    (scripted.folder / "prompts.txt").write_text("".join(f"Ask number {i}.\n" for i in range(12)))
    stored = trial.stored_prompts

    def give(fields):
        def changed(*where):
            found = stored(*where)
            return [replace(r, **fields(int(r.messages[0]["content"][11:-1]))) for r in found]

        monkeypatch.setattr(trial, "stored_prompts", changed)

    return give


@pytest.mark.usefixtures("with_report")
def test_broken_tool_calls_fail_the_run_and_are_never_advised(cli, scripted, prompts):
    prompts(lambda _: {"shaping": TOOLS})
    good = {"Ask": call('{"city": "Oslo"}')}
    bad = {"number 0.": good["Ask"], "Ask": call('{"city": <b>\x1b[2J')}
    scripted.script(
        replies=good, n4={"replies": bad}, n6={"replies": {"Ask": [{"content": "?"}] * 2}}
    )
    outcome = cli("apply", scripted(n=[2, 4, 6]), "--json")
    results = by_n(outcome.json)
    quality = {
        n: (r["quality"]["verdict"], r["quality"]["valid_tool_calls"]) for n, r in results.items()
    }

    assert outcome.status == 1
    assert quality == {None: (None, 1), 2: ("same", 1), 4: ("worse", 1 / 12), 6: ("worse", None)}
    assert outcome.json["recommendations"][0]["n"] in (None, 2)
    assert "quality-worse" in cli("export", "latest", "-n", 4).err

    rows = list(csv.DictReader(cli("show", "latest", "--csv").out.splitlines()))
    assert [row["quality"] for row in rows] == ["", "same", "worse", "worse"]
    assert "worse on 11 and better on 0 of 12 prompts" in cli("show", "latest").out

    shown = cli("show", "latest", "--answers", "--limit", 12)
    part = shown.out.partition("ngram N=4 on")[2].partition("ngram N=6 on")[0]
    assert "11 of 12 answers differ" in part
    assert '  both      | [call] weather({"city": \n  baseline  | "Oslo"})\n' in part
    assert "  candidate | [invalid tool call] <b>\\x1b[2J)" in part
    assert part.rindex("only their parsing differs") < part.index("identical")
    cli("report", "--answers", "-o", report := scripted.folder / "report.html")
    assert "<mark>&lt;b&gt;\\x1b[2J)</mark>" in report.read_text()

    waived = cli("apply", scripted(n=4, waive="quality-worse"), "--json")
    assert (waived.status, by_n(waived.json)[4]["quality"]["verdict"]) == (0, "worse")
    assert "answers were worse" in cli("export", "latest", "-n", 4).out
    assert "worse -> worse" in cli("diff", "latest~1", "latest").out


@pytest.mark.parametrize(
    ("max_tokens", "cause", "fix"),
    [(12, "by max_tokens.", "load.max_tokens"), (None, "by max_model_len,", "raise max_model_len")],
)
def test_answers_that_were_cut_off_name_their_limit(cli, scripted, prompts, max_tokens, cause, fix):
    prompts(lambda i: {"reference": "1"})
    scripted.script(context=12, replies={"number 0.": [{"content": "1"}]})
    run = cli("apply", scripted(n=2, load={"max_tokens": max_tokens}), "--json").json
    (found,) = (one for one in by_n(run)[2]["findings"] if one["code"] == "answers-cut")

    assert f"11 of 12 answers were cut off {cause}" in found["message"]
    assert fix in found["fix"]


def test_a_private_run_has_marks_and_no_answers(cli, scripted, prompts):
    asked = {"response_format": {"type": "json_object"}}
    prompts(lambda i: {"shaping": asked} if i < 4 else {"reference": str(i % 4)})
    thought = [{"reasoning": "Confidential"}, {"content": '{"result": 3}'}]
    scripted.script(replies={"number 0.": [{"content": "Confidential"}] * 20, "Ask": thought})
    run = cli("apply", scripted(n=2, private=True), "--json").json
    quality = by_n(run)[2]["quality"]

    assert (quality["verdict"], quality["valid_json"], quality["accuracy"]) == ("same", 1, 0.25)
    assert "answers-cut" in codes(by_n(run)[2])
    assert "private, so it keeps no answers" in cli("show", "latest", "--answers").out
    files = [path.read_bytes() for path in Path(run["folder"]).rglob("*") if path.is_file()]
    assert not any(b"Confidential" in content for content in files)


@pytest.mark.usefixtures("with_sampling_test")
def test_sampling_is_tested_outside_the_passes(cli, scripted):
    faults = {"n4": {"colder": 0.9}, "n6": {"stray": 0.05}, "n8": {"refuse_scoring": "too many"}}
    scripted.script(**faults)
    load = {"temperature": 1, "max_tokens": 200, "repeats": 1}
    outcome = cli("apply", scripted(n=[2, 4, 6, 8], load=load), "--json")
    healthy, cold, stray, refused = (by_n(outcome.json)[n]["quality"] for n in (2, 4, 6, 8))

    assert outcome.status == 1
    assert healthy["verdict"] == "same"
    assert abs(healthy["sampling_z"]) < 3.29 < cold["sampling_z"]
    assert [one["verdict"] for one in (cold, stray, refused)] == ["worse", "worse", "inconclusive"]
    assert stray["checks"][-1]["name"] == "unlikely_tokens"
    assert refused["sampling_z"] is None
    assert "HTTP 400: too many" in refused["checks"][-1]["detail"]
    assert by_n(outcome.json)[2]["output_tokens"] == 4 * 200


@pytest.mark.usefixtures("with_sampling_test")
def test_rows_of_mixed_temperature_each_get_their_own_check(cli, scripted, prompts, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_TOKENS", 1)
    prompts(lambda i: {"sampling": {"temperature": 0.7 if i % 3 else 0}})
    run = cli("apply", scripted(n=2, load={"repeats": 1}), "--json").json
    result = by_n(run)[2]
    outcome = next(Path(run["folder"]).glob(f"boots/{result['boot_ids'][0]}/*/outcome.json"))
    scored = json.loads(outcome.read_text())["sampling"]["answers"]

    assert result["fidelity_detail"] == "all 4 answers have the same tokens"
    assert len({one["prompt"] for one in scored}) == 8
    assert result["quality"]["verdict"] == "inconclusive"


def test_answers_show_the_token_at_which_they_part(cli, scripted):
    scripted.script(n2={"diverge_at": 3})
    run = cli("apply", scripted(n=2), "--json").json
    (shown,) = cli("show", "latest", "--answers", "--limit", 1, "--json").json["trials"]
    (pair,) = shown["pairs"]

    assert (shown["answers"], shown["differing"], pair["token"]) == (4, 4, 4)
    assert pair["question"].startswith("Prompt number")

    next(Path(run["folder"]).glob("boots/*/*/pass-1.jsonl.gz")).write_bytes(b"damaged")
    assert "its answers are damaged" in cli("show", "latest", "--answers").err
    assert cli("report", "--answers", "-o", scripted.folder / "report.html").status == 0


@pytest.mark.usefixtures("with_sampling_test")
def test_a_slow_sampling_test_ends_in_time_and_is_no_stall(cli, scripted, monkeypatch):
    monkeypatch.setattr(output_check, "_SECONDS", 4)
    monkeypatch.setattr(sampling, "MOST_TOKENS", 1)  # The baseline's test ends after one batch.
    scripted.script(n2={"sampling_seconds": 3600})
    load = {"temperature": [1, 0], "repeats": 1}
    outcome = cli("apply", scripted(n=2, load=load), "--stall-timeout", 2, "--json")
    slow, greedy = (result["quality"] for result in outcome.json["results"] if result["n"])

    assert (outcome.status, slow["verdict"], greedy["verdict"]) == (0, "inconclusive", "same")
    limit = "it reached its time limit of 4 s (load.max_seconds)"
    assert slow["checks"][-1]["detail"] == f"sampling was not tested: {limit}"
