"""Runs with `vary`, on the scripted server."""

import signal

import pytest

from specctl import validate
from tests.inputs.project import only
from tests.runs.test_asking import package, recipe  # noqa: F401
from tests.scripted.rig import Rig
from tests.support import default_interrupt, finish, start, wait_for

pytestmark = pytest.mark.slow

OFF, ON = {"name": "off"}, {"name": "on", "env": {"SWITCH": 1}}


@pytest.fixture
def other(scripted):
    """A second engine, with a script and a record of its own."""
    return Rig(scripted.folder / "other")


def booted(rig):
    return [(boot["n"], boot["env"].get("SWITCH")) for boot in rig.boots()]


def test_each_variant_is_started_as_it_says_and_has_its_own_baseline(cli, scripted, other):
    other.script(version="0.31.0")
    vary = [OFF, ON, {"name": "older", "engine": "./other/vllm", "serve": {"seed": 7}}]
    run = cli("apply", scripted(n=2, vary=vary), "--json").json

    assert booted(scripted) == [(0, None), (0, "1"), (2, "1"), (2, None)]
    assert [("--seed" in boot["argv"], boot["n"]) for boot in other.boots()] == [(1, 0), (1, 2)]
    variants = {result["trial"]: result["variant"] for result in run["results"]}
    drafted = [result for result in run["results"] if result["n"]]
    assert sorted(variants[result["baseline"]] for result in drafted) == ["off", "older", "on"]
    assert all(variants[result["baseline"]] == result["variant"] for result in drafted)

    again = cli("reproduce", run["id"], "--json").json
    assert again["boots"] == 6
    assert [again[part]["verdict"] for part in ("inputs", "outputs")] == ["reproduced"] * 2


def test_a_variant_is_measured_again_only_if_it_is_new_or_its_engine_changed(cli, scripted, other):
    cli("apply", scripted(n=2))
    renamed = cli("apply", scripted(n=2, vary=[{"name": "plain"}, ON]), "--json").json
    assert booted(scripted)[2:] == [(0, "1"), (2, "1")]
    assert {result["variant"] for result in renamed["results"]} == {"plain", "on"}

    path = scripted(n=2, engine=None, vary=[{"name": "other", "engine": "./other/vllm"}])
    assert [cli("apply", path, "--json").json["boots"] for _ in range(2)] == [2, 0]
    other.script(version="0.33.0")
    assert cli("apply", path, "--json").json["boots"] == 2


def test_a_variant_that_does_not_start_costs_one_boot_and_spares_the_others(cli, scripted, other):
    other.script(exit=1, log="ValueError: no such kernel")
    done = cli("apply", scripted(vary=[{"name": "bad", "engine": "./other/vllm"}, OFF]), "--json")

    states = {(result["variant"], result["status"]) for result in done.json["results"]}
    assert (done.status, states) == (1, {("bad", "failed"), ("off", "ok")})
    assert len(other.boots()) == 1


@pytest.mark.usefixtures("fixed_passes")
def test_an_interrupted_run_continues_with_the_variant_that_is_left(cli, scripted, other):
    other.script(n2={"stall_at": 3})
    path = scripted(n=2, vary=[{"name": "other", "engine": "./other/vllm"}, OFF])
    process = start("apply", path, preexec_fn=default_interrupt)
    wait_for(lambda: len(other.requests()) == 9 + 3)
    process.send_signal(signal.SIGINT)
    assert finish(process).status == 130

    other.script()
    run = cli("apply", path, "--json").json
    assert (run["status"], run["boots"], len(scripted.boots())) == ("finished", 2, 2)


def test_each_variants_own_engine_is_asked(recipe, package):  # noqa: F811
    engine = str(package.parents[3] / "bin/vllm")
    vary = [
        {"name": "fused", "engine": engine, "serve": {"block_size": 48}, "env": {"FUSED": 1}},
        {"name": "plain", "engine": engine, "serve": {"seed": 0, "block_size": 48}},
    ]
    path = recipe(engine=None, vary=vary)
    found = only(validate(path, engine=True).findings, "engine-refused")

    assert found.message.startswith("Under plain: vLLM refuses every setting")
    lines = path.read_text().split("\n")
    assert "block_size" in found.excerpt and "seed" in lines[found.line - 2]
