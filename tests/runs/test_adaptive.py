"""Adaptive verification as one more setting."""

import json

import pytest

from specctl.methods.schedules import ADAPTIVE_KEY
from tests.runs.test_schedules import ASSISTANT, V2_LOG


def is_adaptive(boot):
    return f'"{ADAPTIVE_KEY}":true' in boot["argv"][-1].replace(" ", "")


def tried(scripted):
    return [boot["n"] for boot in scripted.boots() if is_adaptive(boot)]


@pytest.fixture
def recipe(scripted):
    """N=2 is the best fixed N. With adaptive verification, a step costs as a plain one does."""
    scripted.script(log=V2_LOG)
    (scripted.folder / "draft" / "config.json").write_text(ASSISTANT)
    scripted.clock.cost = lambda n, _: 1 if is_adaptive(scripted.boots()[-1]) else 1 + 0.2 * n
    return lambda **keys: scripted(method="mtp", draft="./draft", **keys)


def test_tune_tries_it_at_the_largest_n_and_it_can_be_deployed(cli, scripted, recipe):
    run = cli("tune", recipe(), "--json").json
    chosen = {r["candidate"] for r in run["results"] if r["trial"] in run["chosen"]}

    assert tried(scripted) == [4]
    assert run["verdict"] == "speculate" and [name[-9:] for name in chosen] == ["-adaptive"]
    assert ADAPTIVE_KEY in cli("export", "latest").out
    assert ADAPTIVE_KEY not in cli("export", "latest", "-n", 2).out


@pytest.mark.slow
def test_it_is_reproduced_and_upgraded(cli, scripted, recipe):
    run = cli("tune", recipe(), "--json").json
    cli("reproduce", run["id"])
    assert tried(scripted) == [4, 4]

    before = len(scripted.boots())
    cli("upgrade", run["id"], "--to", scripted.folder / "vllm")
    upgraded = [boot for boot in scripted.boots()[before:] if boot["n"]]
    assert upgraded and all(map(is_adaptive, upgraded))


@pytest.mark.parametrize(("cost_under_load", "expected"), [(0.2, []), (2, [4])])
def test_apply_tries_it_only_where_no_fixed_n_suits(
    cli, scripted, recipe, cost_under_load, expected
):
    scripted.clock.cost = lambda n, at_once: 1 + (0.2 if at_once == 1 else cost_under_load) * n
    cli("apply", recipe(load={"concurrency": [1, 4], "rounds": None}))

    assert tried(scripted)[:1] == expected


@pytest.mark.parametrize("stated", [False, True])
def test_a_recipe_that_states_the_key_is_left_alone(cli, recipe, stated):
    run = cli("tune", recipe(n=2, speculative={ADAPTIVE_KEY: stated}), "--json").json

    assert run["boots"] == 2


def test_it_is_not_tried_on_a_server_that_chose_the_v1_runner(cli, scripted, recipe):
    scripted.script()

    assert cli("tune", recipe(n=2), "--json").json["boots"] == 2


@pytest.mark.parametrize("fault", [{"exit": 1}, {"diverge_at": 3, "stuck": True}], ids=json.dumps)
def test_its_failure_is_only_a_note(cli, scripted, recipe, fault):
    scripted.script(log=V2_LOG, adaptive=fault)
    done = cli("tune", recipe(n=2), "--json")
    run = done.json

    assert (done.status, run["status"], run["verdict"]) == (0, "finished", "speculate")
    assert [result["status"] for result in run["results"]] == ["ok", "ok"]
    notes = [f for f in run["findings"] if f["code"] == "extra-setting-failed"]
    assert ["-adaptive N=2" in found["message"] for found in notes] == [True]
    assert cli("reproduce").status == 0 and tried(scripted) == [2]


def test_it_fails_the_run_where_the_recipe_asks_for_it(cli, scripted, recipe):
    scripted.script(log=V2_LOG, adaptive={"exit": 1})
    done = cli("apply", recipe(n=2, speculative={ADAPTIVE_KEY: True}), "--json")

    assert (done.status, done.json["status"]) == (1, "failed")


def test_tokens_that_it_drops_under_load_are_no_collapse(cli, scripted, recipe):
    scripted.script(log=V2_LOG, adaptive={"accept": 0})
    load = {"concurrency": [1, 4], "max_tokens": 100}
    path = recipe(n=2, speculative={ADAPTIVE_KEY: True}, load=load, waive="acceptance-collapse")
    results = cli("apply", path, "--json").json["results"]

    flagged = (r for r in results for f in r["findings"] if f["code"] == "acceptance-collapse")
    assert {result["concurrency"] for result in flagged} == {1}
