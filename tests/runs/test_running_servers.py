"""Comparing servers that are already running, by URL."""

import json
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pytest

from specctl.methods.checkpoint import Checkpoint
from specctl.recipe.source import InvalidRecipe, parse_source
from specctl.record.folder import RunFolder
from specctl.runner.servers.reading import same_model
from specctl.runner.summary import summarize
from tests.support import codes

CHAT = "/v1/chat/completions"
TWO = "servers: {baseline: 'http://127.0.0.1:1', draft: 'http://127.0.0.1:2'}\ndataset: edits\n"


def results(outcome):
    return {result["candidate"]: result for result in outcome.json["results"]}


def with_seconds(run, seconds):
    """The run as it would be if each server's passes had taken that long."""
    folder = RunFolder(Path(run["folder"]))

    def timed(one):
        took = seconds[one.boot.setting.candidate]
        times = {"seconds": took, "ttft": [took / 10] * 4, "latency": [took / 2] * 4}
        return replace(one, passes=[p.model_copy(update=times) for p in one.passes])

    return summarize(
        folder.info(), folder.lock(), [*map(timed, folder.measurements())], folder.path
    )


def test_servers_take_turns_and_the_verdict_names_the_one_to_keep(cli, fleet):
    baseline, draft = fleet.pair({"prefix": "/team/a"}, script={"version": "0.33.0"})
    done = cli("apply", fleet.recipe({"rounds": None, "repeats": 2}), "--json")
    plain, ours = results(done).values()
    turns = [name for name, _ in groupby(name for name, path in fleet.posts() if path == CHAT)]

    assert (done.status, done.json["boots"], done.json["model"]) == (0, 0, "/models/Target")
    assert done.json["vllm"] == "0.32.0 and 0.33.0"
    assert (ours["measured_on"], ours["n"], ours["fidelity"]) == ("server", 3, "identical")
    assert ours["output_tokens"] == plain["output_tokens"] == 4 * 2 * 4 * 12
    assert ours["mean_accepted_length"] == 2.4  # Twelve tokens come in five steps.
    assert "baseline-differs" in codes(ours)
    # The greetings, and then AB BA AB BA.
    assert turns == ["baseline", "draft"] * 3 + ["baseline"]
    assert {path for _, path in fleet.posts()} == {CHAT, "/v1/completions"}
    faster = with_seconds(done.json, {"baseline": 2, "draft": 1})
    slower = with_seconds(done.json, {"baseline": 1, "draft": 2})
    assert (faster.verdict, slower.verdict) == ("speculate", "plain")
    assert faster.decision[0] == f"Keep the server `draft` at {draft.url}, which has N=3."
    assert slower.decision[0] == f"Keep the server `baseline` at {baseline.url}."


def test_a_run_is_never_reused_and_can_be_reproduced_and_diffed(cli, fleet):
    _, draft = fleet.pair()
    first = cli("apply", fleet.recipe(), "--json").json
    again = cli("reproduce", first["id"], "--json").json
    draft.vllm.SCRIPT["version"] = "0.33.0"
    second = cli("apply", fleet.recipe(), "--json").json

    assert again["outputs"]["verdict"] == again["acceptance"]["verdict"] == "reproduced"
    assert "did not pin the servers' weights" in again["inputs"]["reason"]
    assert second["id"] != first["id"] and not second["reused"]
    assert "servers.draft.vllm" in cli("diff", first["id"], second["id"]).out


def test_commands_that_start_servers_refuse_and_the_others_send_nothing(cli, fleet):
    _, draft = fleet.pair()
    recipe = fleet.recipe()
    for words in (("validate", "--strict", "--engine"), ("lock",), ("apply", "--dry-run")):
        assert cli(*words, recipe).status == 0
    assert draft.url in cli("plan", recipe).out
    refused = {
        "cannot change the N": cli("tune", recipe),
        "nothing to export": cli("export", recipe),
        "--on says where": cli("apply", recipe, "--on", "slurm", "--dry-run"),
        "--profile is for": cli("apply", recipe, "--profile"),
    }
    assert fleet.seen == []

    assert cli("apply", recipe, "--locked").status == 0
    refused["do not report their flags"] = cli("export", "latest")
    refused["measured running ones"] = cli("upgrade", "latest", "--to", "system")
    for reason, done in refused.items():
        assert done.status == 2 and reason in done.err


def test_someone_elses_recipe_needs_consent_before_anything_is_sent(cli, fleet, tmp_path):
    baseline, _ = fleet.pair()
    (tmp_path / "team").mkdir()
    cli("registry", "add", "team", tmp_path / "team")
    assert cli("registry", "publish", fleet.recipe(dataset="edits"), "team/pair").status == 0
    done = cli("apply", "team/pair")

    assert f"send requests to {baseline.url}" in done.err
    assert (done.status, fleet.seen) == (1, [])


def test_a_pair_that_serves_different_models_gets_no_inference_request(cli, fleet):
    fleet.pair(models=[{"id": "chat-baseline", "root": "/models/Other"}])
    done = cli("apply", fleet.recipe())

    assert "/models/Other" in done.out + done.err and "model-differs" in done.out + done.err
    assert (done.status, fleet.posts()) == (1, [])
    assert cli("apply", fleet.recipe(waive="model-differs")).status == 0


@pytest.mark.parametrize(
    ("a", "b", "is_same"),
    [
        ("Qwen/Qwen3-8B", "/mnt/weights/qwen3-8b/", True),
        ("Qwen/Qwen3-8B@abc", "/root/hub/models--Qwen--Qwen3-8B/snapshots/abc", True),
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B-FP8", False),
        ("Qwen/Qwen3-8B", "tuned/Qwen3-8B", False),
    ],
)
def test_a_model_is_known_by_its_hub_id_or_its_folder(a, b, is_same):
    assert same_model(a, b) is is_same


def test_the_recipes_model_picks_one_of_several(cli, fleet):
    _, draft = fleet.pair({"models": [{"id": "large"}, {"id": "small"}]})

    assert "serves several models: large, small" in cli("apply", fleet.recipe()).err
    assert cli("apply", fleet.recipe(model="small")).status == 0
    assert {body["model"] for body in draft.bodies()} == {"small"}


def test_the_servers_model_gives_the_sampling_defaults(cli, fleet, monkeypatch):
    on_hub = Checkpoint(config={}, generation={"temperature": 0.0, "top_p": 0.8})
    monkeypatch.setattr("specctl.lock.hub.Hub.commit", lambda *_: "a" * 40)
    monkeypatch.setattr("specctl.lock.hub.Hub.checkpoint", lambda *_: on_hub)
    _, draft = fleet.pair({"models": [{"id": "chat", "root": "maker/target"}]})
    done = cli("apply", fleet.recipe({"temperature": None}), "--json")

    assert (draft.bodies()[-1]["temperature"], draft.bodies()[-1]["top_p"]) == (0, 0.8)
    assert "unchecked" not in codes(done.json)


@pytest.mark.parametrize(
    ("script", "fidelity", "verdict"),
    [({}, "identical", "speculate"), ({"diverge_at": 3}, "inconclusive", "undecided")],
)
def test_without_counters_and_token_ids_the_rest_is_measured(cli, fleet, script, fidelity, verdict):
    fleet.pair(hides=("/metrics", "/version", "token_ids"), script=script)
    done = cli("apply", fleet.recipe({"repeats": 2}, method="eagle3"), "--json")
    ours = results(done)["draft"]

    assert with_seconds(done.json, {"baseline": 4, "draft": 1}).verdict == verdict
    assert (ours["status"], ours["output_tokens"], ours["fidelity"]) == ("ok", 96, fidelity)
    assert (ours["n"], ours["mean_accepted_length"], ours["method"]) == (None, None, "eagle3")
    assert {"no-counters", "no-token-ids"} <= codes(ours) and "no-speculation" not in codes(ours)


@pytest.mark.parametrize("why", ["has other traffic", "hides vLLM's /metrics", "load balancer"])
def test_the_default_load_goes_only_to_servers_that_are_known_to_be_idle(cli, fleet, why):
    _, draft = fleet.pair(hides=["/metrics"] * ("hides" in why))
    draft.counts["num_requests_running"] = int("traffic" in why)
    draft.vllm.SCRIPT["foreign_requests"] = -("balancer" in why)  # Another replica counts them.
    recipe = fleet.recipe({"concurrency": None, "drain": None})
    cli("lock", recipe)

    for given in (recipe, recipe.with_suffix(".lock.yaml"))[: 1 if "balancer" in why else 2]:
        done = cli("apply", given)
        assert done.status == 2 and why in done.err
    assert all("Count from one" in str(body) for body in draft.bodies())
    assert len(draft.bodies()) == 3 * ("balancer" in why)


def test_the_default_load_ends_when_other_traffic_begins(cli, fleet):
    def others_arrive(number):
        draft.counts["request_success_total"] += number == 5

    _, draft = fleet.pair(on_chat=others_arrive)
    curve = cli("lock", fleet.recipe({"concurrency": None, "drain": None}), "--json").json["path"]
    done = cli("apply", curve, "--set", "load.drain=true")

    assert done.status == 2 and "has other traffic" in done.err
    assert draft.chats == 3 + 4  # the greetings, and the one pass at concurrency 1


def test_other_traffic_is_not_counted_as_ours_and_leaves_the_verdict_open(cli, fleet):
    def others_arrive(number):
        draft.vllm.SCRIPT["foreign_requests"] = int(number > 3)

    _, draft = fleet.pair(on_chat=others_arrive)
    done = cli("apply", fleet.recipe({"rounds": 4, "repeats": 2}), "--json")
    ours = results(done)["draft"]

    assert (ours["status"], ours["mean_accepted_length"]) == ("ok", None)
    assert "other-traffic" in codes(ours)
    assert with_seconds(done.json, {"baseline": 2, "draft": 1}).verdict == "undecided"


def test_untimed_checks_stay_within_the_stated_load(cli, fleet, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "specctl.runner.boot.output_check.sampling_test", lambda *given: asked.append(given[3])
    )
    fleet.pair()
    cli("apply", fleet.recipe({"temperature": 0.7}))
    default = fleet.recipe({"drain": None, "repeats": None})

    assert asked == [2, 2]
    assert cli("lock", default, "--json").json["lock"]["load"]["survey"] is False


def test_a_refused_request_is_sent_again_and_the_times_are_in_doubt(cli, fleet):
    fleet.pair(refuses=lambda number: number == 5)
    ours = results(cli("apply", fleet.recipe(), "--json"))["draft"]

    assert (ours["status"], ours["output_tokens"]) == ("ok", 48)
    assert "throttled" in codes(ours) and ours["speedup_verdict"] == "inconclusive"


@pytest.mark.parametrize("status", [429, 502])
def test_a_server_that_keeps_refusing_is_left_alone_and_not_judged(cli, fleet, status):
    _, draft = fleet.pair(refuses=lambda number: number > 3, refusal=status)
    done = cli("apply", fleet.recipe({"concurrency": 1, "rounds": 4}))

    assert done.status == 3 and f"HTTP {status}" in done.err
    assert (
        draft.chats == 3 + 4
    )  # the greetings, and four tries of one request or one of each prompt
    assert cli("show", "--json").json["verdict"] == "undecided"


def test_a_rollout_ends_the_run(cli, fleet):
    _, draft = fleet.pair(on_chat=lambda number: draft.vllm.SCRIPT.update(version="0.33.0"))
    done = cli("apply", fleet.recipe())

    assert done.status == 3 and "vllm 0.32.0 is now 0.33.0" in done.err


def test_a_redirect_is_not_followed(cli, fleet, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "a-made-up-key")
    _, draft = fleet.pair()
    recipe = fleet.recipe()
    draft.gateway.redirect = fleet.start("elsewhere").url
    done = cli("apply", recipe)

    assert done.status == 3 and "follows no redirect" in done.err
    assert "elsewhere" not in {name for name, *_ in fleet.seen}


def test_a_missing_key_is_named(cli, fleet):
    fleet.pair({"authorization": "Bearer another"})
    done = cli("apply", fleet.recipe())

    assert done.status == 3 and "needs a key" in done.err and "VLLM_API_KEY" in done.err


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (TWO.replace("baseline", "plain"), "No server is named `baseline`"),
        (TWO.replace(":2", ":1/v1/"), "has the same URL"),
        (TWO.replace("http://", ""), "not the URL of a server"),
        (TWO.replace(":2", ":port"), "not the URL of a server"),
        (TWO.replace(":2", ":2/?a=b"), "have a query"),
        ("servers: {baseline: 'http://127.0.0.1:1'}\ndataset: edits", "the only server"),
        *((f"{TWO}{line}", "together with `servers`") for line in ("engine: cpu", "n: 3")),
        (f"{TWO}method: none", "has no method"),
    ],
)
def test_a_wrong_recipe_is_explained(text, problem):
    with pytest.raises(InvalidRecipe, match=problem):
        parse_source(text, Path("recipe.yaml"))


def test_any_name_and_the_url_of_an_endpoint_will_do():
    servers = {"baseline": "http://127.0.0.1:1/v1", "multi-token": f"https://127.0.0.1/v1/a{CHAT}"}
    source = parse_source(json.dumps({"servers": servers, "dataset": "edits"}), Path("a.yaml"))

    assert list(source.recipe.servers.values()) == ["http://127.0.0.1:1", "https://127.0.0.1/v1/a"]
    assert source.findings == []
