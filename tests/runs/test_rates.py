"""Rates, limits and cost from the command line."""

import csv
import io

import pytest

from tests.support import by_n, codes

pytestmark = pytest.mark.slow

PROMPTS = [f"Prompt {number}" for number in range(300)]
# The plain server does at most 1 / (12 tokens x 1 ms) = 80 requests a second, and N=2 more.
SMALL = {"step": 0.002, "per_token": 0.001, "prefill": 0, "median_length": 10, "length_spread": 0.1}
LAX, IMPOSSIBLE = {"latency_ms": 60_000}, {"latency_ms": 0.001}


def test_a_rate_that_is_borne_and_one_that_is_not(cli, scripted):
    scripted.batching(PROMPTS, **SMALL)
    load = {"rate": [20, 400], "prompts": 20, "repeats": 1, "max_tokens": 20}
    outcome = cli("apply", scripted(n=2, load=load, slo=LAX, cost={"gpu_hour": 3.6}), "--json")
    plain, drafted, *overloaded = outcome.json["results"]

    assert outcome.status == 0
    for result in (plain, drafted):
        assert (result["rate"], result["concurrency"], result["slo_met"]) == (20, None, True)
        assert result["cost_per_million_tokens"] == pytest.approx(1000 / result["tokens_per_s"])
    assert (drafted["fidelity"], drafted["output_tokens"]) == ("identical", plain["output_tokens"])
    assert drafted["speedup"] == pytest.approx(
        drafted["tokens_per_user_s"] / plain["tokens_per_user_s"]
    )
    for result in overloaded:
        assert (result["status"], result["slo_met"], result["speedup"]) == ("ok", False, None)
        assert "overloaded" in codes(result)
    assert overloaded[1]["fidelity"] == "identical"
    assert "no setting keeps up with this rate" in cli("show").out
    assert cli("export", "latest", "-n", 2).status == 0
    rows = list(csv.DictReader(io.StringIO(cli("show", "--csv").out)))
    assert [row["slo_met"] for row in rows] == ["True", "True", "False", "False"]


def test_the_highest_rate_ends_in_gpus_and_money(cli, scripted):
    scripted.batching(PROMPTS, **SMALL)
    load = {"rate": "max", "repeats": None, "max_seconds": 2, "max_tokens": 20}
    cost = {"gpu_hour": 2, "requests_per_s": 1000}
    outcome = cli("apply", scripted(n=2, load=load, slo=LAX, cost=cost))
    results = cli("show", "--json").json["results"]

    assert (outcome.status, len(results)) == (0, 2)
    for result in results:
        assert result["slo_met"]
        assert 1000 / result["max_rate"] <= result["gpus_needed"]
        assert result["cost_per_million_tokens"] > 0
    assert "GPUs needed" in cli("show", "--markdown").out


def test_limits_that_no_setting_meets_fail_the_run(cli, scripted):
    missed = cli("apply", scripted(slo=IMPOSSIBLE))
    assert (missed.status, "No setting meets your limits" in missed.out) == (1, True)
    assert cli("apply", scripted(slo=IMPOSSIBLE)).status == 1  # also when it is reused
    assert cli("export", "latest").status == 1

    relaxed = cli("apply", scripted(slo=LAX), "--json")
    assert (relaxed.status, relaxed.json["boots"]) == (0, 0)
    assert "slo.latency_ms" in cli("diff", missed.out.split()[2].strip(","), "latest").out


def test_failed_requests_are_misses(cli, scripted):
    scripted.script(n2={"refuse_message": {"role": "user", "content": "Prompt number 1"}})
    load = {"rate": 50, "repeats": 3}
    run = cli("apply", scripted(n=2, load=load, slo=LAX), "--json").json
    plain, failing = by_n(run)[None], by_n(run)[2]

    assert (plain["slo_attainment"], failing["slo_attainment"]) == (1, 0.75)
    assert (failing["status"], failing["slo_met"]) == ("ok", False)
    assert "requests-failed" in codes(failing)
    assert run["recommendations"][0]["method"] == "none"


def test_a_pause_between_arrivals_is_no_stall_but_a_frozen_server_fails(cli, scripted):
    scripted.script(n2={"stall_at": 3})
    load = {"rate": 0.35, "prompts": 1, "repeats": 1}
    outcome = cli("apply", scripted(n=2, load=load), "--stall-timeout", 2, "--json")

    assert [result["status"] for result in outcome.json["results"]] == ["ok", "failed"]
    assert cli("runs").status == 0


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"load": {"rate": "max"}}, "Add `slo`"),
        ({"load": {"rate": 0}}, "Give requests per second"),
        ({"load": {"rate": "fast"}}, "Give requests per second"),
        ({"load": {"rate": True}}, "Give requests per second"),
        ({"slo": {"percentile": 99}}, "It has no limit"),
        ({"slo": {"ttft_ms": 500, "percentile": 0.95}}, "95, not 0.95"),
        ({"slo": {"ttft": 500}}, "ttft_ms"),
        ({"gpu_hour": 2}, "Move it under `cost:`"),
    ],
)
def test_mistakes_say_how_to_mend_them(cli, scripted, keys, complaint):
    outcome = cli("validate", scripted(**keys))

    assert (outcome.status != 0, complaint in outcome.out + outcome.err) == (True, True)


def test_a_lock_keeps_a_rate_that_stands_alone(cli, scripted):
    cli("lock", scripted(load={"rate": "2, 5"}, slo=LAX))
    plan = cli("plan", scripted.folder / "recipe.lock.yaml", "--json").json

    assert [len(boot["trials"]) for boot in plan["boots"]] == [2, 2, 2]
    assert cli("apply", scripted.folder / "recipe.yaml", "--locked", "--dry-run").status == 0
