"""What `apply` sends, computes and records, against the scripted server's known answers."""

import gzip
import json
from pathlib import Path

import pytest

import specctl
from tests.support import by_n, codes


def test_figures_come_from_tokens_and_counter_growth(cli, scripted):
    scripted.as_processes = True
    run = cli("apply", scripted(load={"warmup": 1}), "--json").json
    baseline, ngram = by_n(run)[None], by_n(run)[4]

    # Twelve tokens come in steps of 3, 3, 3, 1 and 2, so 7 are accepted in 5 drafts of 4.
    assert run["boots"] == 3
    assert ngram["output_tokens"] == 3 * 4 * 12  # The stopping rule takes three passes.
    assert ngram["mean_accepted_length"] == pytest.approx(1 + 7 / 5)
    assert ngram["acceptance_rate"] == pytest.approx(7 / 20)
    assert ngram["per_position"] == pytest.approx([4 / 5, 3 / 5, 0, 0])
    assert ngram["tokens_per_step"] == pytest.approx(12 / 5)
    assert ngram["speedup"] == pytest.approx(ngram["tokens_per_s"] / baseline["tokens_per_s"])
    assert ngram["speedup_ci"][0] < ngram["speedup"] < ngram["speedup_ci"][1]
    assert (ngram["baseline"], ngram["fidelity"]) == (baseline["trial"], "identical")
    absent = ("speedup", "speedup_ci", "mean_accepted_length", "per_position", "fidelity")
    assert [baseline[key] for key in absent] == [None] * 5


def test_every_sampling_value_is_sent_and_no_two_passes_share_a_cache(cli, scripted):
    load = {"temperature": 0.7, "top_p": 0.9, "chat_template_kwargs": {"enable_thinking": False}}
    result = by_n(cli("apply", scripted(n=2, load=load | {"survey": False}), "--json").json)[2]

    timed = [body for body in scripted.requests() if body["max_tokens"] == 12]
    timed = [body for body in timed if body["temperature"]]  # not the greedy check
    expected = {**load, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "ignore_eos": False}
    assert all(body | expected == body for body in timed)
    assert len(timed) == 24
    assert len({body["cache_salt"] for body in timed}) == 6
    assert [body["seed"] for body in timed[:12]] == [body["seed"] for body in timed[12:]]
    assert result["fidelity"] == "identical"


def test_each_candidate_has_a_baseline_with_its_flags_and_equal_ones_are_shared(cli, scripted):
    candidates = [
        {"method": "ngram", "n": 2},
        {"method": "draft_model", "draft": "./draft", "n": 3},
        {
            "name": "eager",
            "method": "ngram",
            "n": 4,
            "serve": {"enforce_eager": True},
            "env": {"A": "1"},
        },
    ]
    recipe = scripted(method=None, n=None, candidates=candidates, load={"concurrency": [1, 2]})
    planned = cli("plan", recipe, "--json").json["boots"]
    run = cli("apply", recipe, "--json").json

    boots = scripted.boots()
    assert [boot["n"] for boot in boots] == [0, 2, 3, 0, 4]
    assert [["vllm", *boot["argv"]] for boot in boots] == [boot["argv"] for boot in planned]
    assert boots[4]["argv"][:-2] == boots[3]["argv"] != boots[0]["argv"]
    assert [boot["env"].get("A") for boot in boots] == [None, None, None, "1", "1"]
    assert len(run["results"]) == 10
    trials = {result["trial"]: result for result in run["results"]}
    for result in (result for result in run["results"] if result["n"]):
        baseline = trials[result["baseline"]]
        assert baseline["concurrency"] == result["concurrency"]
        assert baseline["setting"]["serve"] == result["setting"]["serve"]


def test_rounds_interleave_boots_and_widen_what_the_interval_covers(cli, scripted):
    run = cli("apply", scripted(load={"rounds": 2}), "--json").json

    assert [boot["n"] for boot in scripted.boots()] == [0, 2, 4, 0, 4, 2]
    assert [result["speedup_ci_covers"] for result in run["results"]] == [None, "boots", "boots"]
    assert "and drift between boots" in cli("show").out


def test_one_drained_pass_is_inconclusive_rather_than_narrow(cli, scripted):
    result = by_n(cli("apply", scripted(n=2, load={"repeats": 1, "drain": True}), "--json").json)[2]

    assert (result["speedup_ci"], result["speedup_verdict"]) == (None, "inconclusive")
    assert "inconclusive" in cli("show").out


def test_method_none_measures_the_plain_server(cli, scripted):
    run = cli("apply", scripted(method="none", n=None), "--json").json

    assert [(r["method"], r["status"], r["speedup"]) for r in run["results"]] == [
        ("none", "ok", None)
    ]


@pytest.mark.usefixtures("with_report")
def test_the_folder_holds_inputs_answers_and_logs(cli, scripted):
    (scripted.folder / "chat.jinja").write_text("{{ messages }}")
    run = cli("apply", scripted(n=2, serve={"chat_template": "./chat.jinja"}), "--json").json

    folder = Path(run["folder"])
    assert {"recipe.yaml", "lock.yaml", "results.json", "report.html"} <= {
        f.name for f in folder.iterdir()
    }
    assert [file.read_text() for file in folder.glob("files/*")] == ["{{ messages }}"]
    assert "Prompt number 3" in next(folder.glob("prompts/*")).read_text()
    with gzip.open(next(folder.glob("boots/*/*/pass-2.jsonl.gz")), "rt") as file:
        assert [len(json.loads(line)["token_ids"]) for line in file] == [12] * 4
    assert cli("logs", "latest", "ngram").out.count("Initializing a V1 LLM engine") == 1
    assert cli("logs", run["id"][:6]).out.count("Initializing a V1 LLM engine") == 2


def test_a_private_run_keeps_no_prompt_or_answer_yet_checks_output(cli, scripted, home):
    scripted.script(n2={"diverge_at": 3, "gap": 5}, n4={"refuse_at": 2})
    results = by_n(cli("apply", scripted(private=True), "--json").json)

    assert results[2]["fidelity"] == "mismatch"
    assert "requests-failed" in codes(results[4])
    assert not list(home.rglob("*.gz"))
    stored = b"".join(file.read_bytes() for file in home.rglob("*") if file.is_file())
    assert b"Prompt number" not in stored
    assert b"w1001" not in stored


def test_an_error_finding_stops_apply_before_any_boot_unless_waived(cli, scripted):
    refused = cli("apply", scripted(n=2, serve={"max_modle_len": 99}), "--json")
    assert (refused.status, scripted.boots()) == (1, [])
    assert codes(refused.json) == {"unknown-flag"}

    run = cli(
        "apply", scripted(n=2, serve={"max_modle_len": 99}, waive="unknown-flag"), "--json"
    ).json
    assert [f["code"] for f in run["findings"] if f["waived"]] == ["unknown-flag"]


def test_locked_refuses_drift(cli, scripted):
    recipe = scripted(n=2)
    assert cli("apply", recipe, "--locked").status == 1
    assert cli("lock", recipe).status == 0
    assert cli("apply", recipe, "--locked").status == 0

    (scripted.folder / "target" / "tokenizer.json").write_text("{}")
    for arguments in ((recipe, "--locked"), (recipe.with_suffix(".lock.yaml"),)):
        refused = cli("apply", *arguments)
        assert refused.status == 1
        assert "folders.model" in refused.err
    assert len(scripted.boots()) == 2


def test_a_folder_of_recipes_is_checked_whole_and_then_applied(cli, scripted):
    scripted(name="first", n=2)
    second = scripted(name="second", n=3, serve={"port": 1})
    assert (cli("apply", scripted.folder).status, scripted.boots()) == (1, [])

    second.write_text(scripted(name="second", n=3).read_text())
    runs = cli("apply", scripted.folder, "--json").json["runs"]
    assert [run["name"] for run in runs] == ["first", "second"]


def test_a_gpu_recipe_is_refused_before_any_download_where_there_is_no_gpu(
    cli, scripted, monkeypatch
):
    monkeypatch.setattr("specctl.engine.machine.all_gpus", list)
    monkeypatch.setattr("specctl.engine.gpus.KFD", scripted.folder / "absent")
    refused = cli(
        "apply", scripted(engine=None, image="vllm/vllm-openai-rocm:v0.27.1"), "--offline"
    )

    assert refused.status == 3
    assert "needs 1 AMD GPU, but 0 can be used here" in refused.err


def test_python_api(scripted):
    recipe = specctl.load_recipe(scripted(), set=["n=3"])
    assert specctl.validate(recipe).ok
    first = specctl.apply(recipe)
    recipe.n = [5]
    second = specctl.apply(recipe)

    assert [result.n for result in specctl.load_run(first.id).results] == [None, 3]
    assert [(c.path, c.a, c.b) for c in specctl.diff(first, second).changes] == [("n", [3], [5])]
    with pytest.raises(specctl.SpecctlError, match="There is no run"):
        specctl.load_run("ffff")
    for percent in (5, -1):
        with pytest.raises(specctl.SpecctlError, match="fraction"):
            specctl.diff(first, second, margin=percent, gate=True)
