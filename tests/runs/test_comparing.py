"""`diff`, `reproduce` and `report` from the command line."""

import csv
import io
import re
import shutil
from pathlib import Path

import pytest


def changed(outcome):
    return {change["path"]: (change["a"], change["b"]) for change in outcome.json["changes"]}


def test_diff_names_the_cause_and_splits_the_effect(cli, scripted, tmp_path):
    cli("apply", scripted(n=2))
    scripted.script(accept=1)
    cli("apply", scripted(n=2, speculative={"prompt_lookup_max": 3}, name="renamed"))
    diff = cli("diff", "--json")

    assert changed(diff) == {"speculative.prompt_lookup_max": (None, 3)}
    row = diff.json["results"][1]
    assert row["tokens_per_step_change"] == pytest.approx(5 / 7 - 1)
    assert (1 + row["tokens_per_step_change"]) * (1 + row["steps_per_s_change"]) == pytest.approx(
        1 + row["change"]
    )
    assert row["answers_changed"] == 0
    assert re.search(r"80 60 +71 0", cli("diff", "runs", "latest~1", "latest").out)
    cli("report", "latest~1", "latest", "-o", tmp_path / "both.html")
    comparison = (tmp_path / "both.html").read_text().partition("Each run by itself")[0]
    for shown in (">Worse<", "speculative.prompt_lookup_max", "tokens per step 2.40 -&gt; 1.71"):
        assert shown in comparison
    assert "| speculative.prompt\\_lookup\\_max |" in cli("diff", "--markdown").out


def test_rounds_that_a_baseline_had_alone_are_reproduced(cli, scripted, monkeypatch):
    def next_round(trials):
        return 2, [trials[0].setting]

    monkeypatch.setattr("specctl.runner.follow_ups.next_round", next_round)
    run = cli("apply", scripted(n=2, load={"rounds": None}), "--json").json
    cli("reproduce")

    assert [len(result["boot_ids"]) for result in run["results"]] == [2, 1]
    assert [boot["n"] for boot in scripted.boots()] == [0, 2, 0] * 2


def test_other_prompts_are_not_comparable_and_cannot_pass_a_gate(cli, scripted):
    cli("apply", scripted(n=[2, 3]))
    cli("apply", scripted(n=2, load={"prompts": 2}))
    diff = cli("diff", "--json")

    assert changed(diff) == {"load.prompts": (None, 2), "n": ([2, 3], [2])}
    assert {(row["verdict"], row["comparable"]) for row in diff.json["results"]} == {
        ("inconclusive", False)
    }
    assert [result["n"] for result in diff.json["only_in_a"]] == [3]
    assert cli("diff", "latest", "latest", "--gate").status == 1
    assert (cli("diff", "--gate").status, "gate" in diff.json) == (1, False)
    assert "Gate: inconclusive" in cli("diff", "--gate", "--markdown").out
    gate = cli("diff", "latest", "latest", "--gate", "--json").json["gate"]
    assert (gate["verdict"], "--fresh" in gate["reasons"][0]) == ("inconclusive", True)


def test_diff_recipes_compares_meaning(cli, scripted):
    first = scripted(name="a", n=[4, 2], serve={"max-model-len": 99})
    candidates = [{"method": "NGRAM", "n": "2, 4"}]
    same = scripted(
        name="b",
        method=None,
        n=None,
        candidates=candidates,
        serve={"max_model_len": 99},
        load={"seed": 0, "scan": None},
    )
    other = scripted(name="c", serve={"max_model_len": 100})

    assert changed(cli("diff", "recipes", first, same, "--json")) == {}
    assert changed(cli("diff", "recipes", first, other, "--json")) == {
        "serve.max_model_len": (99, 100)
    }


@pytest.mark.parametrize(
    ("script", "part", "verdict"),
    [
        ({"accept": 1}, "acceptance", "differs"),
        ({"diverge_at": 2, "gap": 4}, "outputs", "differs"),
        ({"diverge_at": 2, "gap": 0.001}, "outputs", "reproduced"),
        ({"n2": {"exit": 1}}, "outputs", "differs"),
    ],
)
def test_reproduce_judges_each_part(cli, scripted, script, part, verdict):
    original = cli("apply", scripted(n=2), "--json").json
    scripted.script(**script)
    outcome = cli("reproduce", "--json")

    assert outcome.json[part]["verdict"] == verdict
    assert (outcome.json["original"], outcome.json["boots"]) == (original["id"], 2)
    assert verdict != "differs" or (outcome.status, outcome.json["verdict"]) == (1, "differs")


def test_on_other_hardware_speed_is_not_judged_and_the_rest_is(cli, scripted, monkeypatch):
    cli("apply", scripted(n=2))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(999))
    again = cli("reproduce", "--json").json

    assert (again["verdict"], again["speedup"]["verdict"]) == ("reproduced", "not judged")


def test_reproduce_names_what_is_gone_and_never_substitutes(cli, scripted):
    cli("apply", scripted(n=2))
    moved = shutil.move(scripted.folder / "target", scripted.folder / "moved")
    assert f"There is no folder {scripted.folder / 'target'}" in cli("reproduce").err

    scripted.script(version="0.33.0")
    said = cli("reproduce", "--set", f"model={moved}").err
    assert "pins vllm to 0.32.0, but it is now 0.33.0" in said
    scripted.script()
    (scripted.folder / "draft" / "extra").write_text("other weights")
    assert "folders.model" in cli("reproduce", "--set", f"model={scripted.folder / 'draft'}").err
    assert len(scripted.boots()) == 2
    assert (
        cli("reproduce", "--set", f"model={moved}", "--json").json["inputs"]["verdict"]
        == "reproduced"
    )


def test_a_private_run_is_reproduced_from_the_owner_s_file_alone(cli, scripted):
    cli("apply", scripted(n=2, private=True))
    assert cli("reproduce", "--json").json["outputs"]["verdict"] == "reproduced"

    (scripted.folder / "prompts.txt").write_text("Something else\n")
    refused = cli("reproduce")
    assert refused.status == 1
    assert "dataset-changed" in refused.err


def test_expected_figures_are_judged_only_on_the_same_hardware_and_load(cli, scripted):
    hardware = cli("doctor", "--offline", "--json").json["machine"]
    here = f"{hardware['cpu']}, {hardware['cores']} cores"
    known = {"n": 2, "concurrency": 1, "temperature": 0, "hardware": here}
    expect = [
        {**known, "mean_accepted_length": 2.4},
        {**known, "mean_accepted_length": 3},
        {**known, "mean_accepted_length": 3, "hardware": "MI300X"},
        {"n": 2, "mean_accepted_length": 3, "hardware": here},
        {"n": 9, "mean_accepted_length": 3},
    ]
    run = cli("apply", scripted(n=2, expect=expect), "--json").json

    assert [row["verdict"] for row in run["expected"]] == [
        "agrees",
        "differs",
        "not judged",
        "not judged",
    ]


@pytest.mark.usefixtures("with_report")
def test_names_and_output_stay_text_everywhere(cli, scripted, tmp_path):
    name = "=1|<script>x</script>[red]$a$"
    candidates = [{"name": name, "method": "ngram", "n": [2, 4]}]
    scripted.script(n4={"exit": 1, "log": "ValueError: \x1b]0;title\x07<img src=x>"})
    recipe = scripted(method=None, n=None, candidates=candidates, load={"concurrency": [1, 2]})
    run = cli("apply", recipe, "--json").json
    cli("report", "latest", "latest", "-o", tmp_path / "two.html")

    for html in (
        (Path(run["folder"]) / "report.html").read_text(),
        (tmp_path / "two.html").read_text(),
    ):
        assert not re.search(r"<script|<img|(src|href)=\"(?!#)", html)
        assert "&lt;script&gt;" in html
        assert all(
            title in html
            for title in (
                "Acceptance by position",
                "against concurrency",
                f"specctl reproduce {run['id']}",
            )
        )
    assert name in cli("show").out
    assert "\x1b" not in cli("show").out + cli("logs").out
    assert r"=1\|&lt;script>x&lt;/script>\[red\]\$a\$" in cli("show", "--markdown").out
    rows = list(csv.DictReader(io.StringIO(cli("show", "--csv").out)))
    assert (rows[1]["candidate"], rows[2]["tokens_per_s"]) == (f"'{name}", "")


@pytest.mark.parametrize(
    "arguments",
    [
        ("show", "nothing"),
        ("show", "latest~9"),
        ("diff",),
        ("logs", "x" * 5000),
        ("report", ""),
        ("apply", "no.yaml"),
    ],
)
def test_what_is_not_there_is_wrong_usage(cli, arguments):
    outcome = cli(*arguments)

    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.lower().startswith("error: there is no")
