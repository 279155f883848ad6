"""Whole runs under the default load."""

import json

import pytest

from specctl.runner.boot import curves

pytestmark = pytest.mark.slow

DEFAULTS = dict.fromkeys(("concurrency", "temperature", "max_tokens", "repeats")) | {
    "max_seconds": 6
}


@pytest.fixture(autouse=True)
def saturated_at_4(monkeypatch):
    monkeypatch.setattr(curves, "ends_curve", lambda *_: True)


def test_all_settings_share_the_baseline_s_points_and_are_then_reused(cli, scripted):
    (scripted.folder / "target/generation_config.json").write_text('{"temperature": 0}')
    run = cli("apply", scripted(n=2, load=DEFAULTS), "--json").json
    more = cli("apply", scripted(n=[2, 4], load=DEFAULTS), "--json").json

    assert [(r["concurrency"], r["n"], r["status"]) for r in run["results"]] == [
        (concurrency, n, "ok") for concurrency in (1, 4) for n in (None, 2)
    ]
    assert {r["fidelity"] for r in run["results"] if r["n"]} == {"identical"}
    assert {r["output_tokens"] for r in run["results"]} == {4 * 64}
    assert [boot["n"] for boot in scripted.boots()] == [0, 2, 0, 4]
    assert {r["concurrency"] for r in more["results"]} == {1, 4}


@pytest.mark.parametrize("own_seed", [None, 7])
def test_timed_requests_have_no_seed_but_their_row_s(cli, scripted, own_seed):
    rows = ({"prompt": f"Question {i}", "seed": own_seed, "max_tokens": 20} for i in range(8))
    (scripted.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recipe = scripted(method="none", n=None, dataset="./log.jsonl", load=DEFAULTS)
    run = cli("apply", recipe, "--json").json
    sampled = [one for one in scripted.requests() if one["temperature"] and one["max_tokens"] == 20]
    survey, timed = sampled[:8], sampled[8:]

    assert len({one["seed"] for one in survey}) == (1 if own_seed else 8)
    assert {one.get("seed") for one in timed} == {own_seed}
    assert "seeded-sampling" not in str(run)


def test_the_server_s_sampling_is_used_and_greedy_output_is_still_checked(cli, scripted):
    generation = {"temperature": 0.7, "top_k": 20}
    (scripted.folder / "target/generation_config.json").write_text(json.dumps(generation))
    scripted.script(n2={"diverge_at": 3, "gap": 5})
    run = cli("apply", scripted(n=2, load={"temperature": None}), "--json").json

    assert {(r["temperature"], r["top_k"]) for r in scripted.requests()} == {(0.7, 20), (0, 0)}
    assert [(r["temperature"], r["fidelity"]) for r in run["results"] if r["n"]] == [
        (0.7, "mismatch")
    ]


@pytest.mark.parametrize(("breaks_at", "fidelity"), [(2048, "mismatch"), (4000, "identical")])
def test_greedy_answers_are_as_long_as_the_sampled_ones(cli, scripted, breaks_at, fidelity):
    scripted.script(context=3000, accept=2, n2={"diverge_at": breaks_at, "gap": 5})
    load = {"temperature": 0.7, "max_tokens": None, "prompts": 2, "repeats": 1}
    run = cli("apply", scripted(n=2, load=load), "--json").json

    assert [result["fidelity"] for result in run["results"] if result["n"]] == [fidelity]


@pytest.mark.parametrize(("breaks_above", "fidelity"), [(80, "mismatch"), (500, "identical")])
def test_answers_are_checked_in_a_batch_larger_than_the_survey_s(
    cli, scripted, breaks_above, fidelity
):
    quick = {"step": 0.01, "per_token": 0, "prefill": 0, "length_spread": 0.2}
    scripted.batching([f"Prompt {i}" for i in range(128)], **quick, breaks_above=breaks_above)
    load = DEFAULTS | {"concurrency": [64, 100], "curve": True, "temperature": 0}
    run = cli("apply", scripted(n=2, load=load, waive="client-saturated"), "--json").json

    assert [r["fidelity"] for r in run["results"] if r["n"]] == ["identical", fidelity]
    assert ("failed at concurrency 100" in str(run["decision"])) == (fidelity == "mismatch")
