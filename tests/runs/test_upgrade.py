"""`upgrade`, between scripted engines. Their times are noise: units/test_gate.py judges times."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from ruamel.yaml import YAML

from specctl.runner.boot import runner as boot_runner
from tests.scripted.rig import Rig
from tests.test_docs import TOP, blocks

pytestmark = pytest.mark.slow

LOAD = {"repeats": 1}


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    monkeypatch.setattr("specctl.analysis.across_runs.gate.timed_checks", lambda *_: ())


@pytest.fixture
def version(scripted, monkeypatch):
    """Makes another engine, and returns the argument that names it."""
    monkeypatch.chdir(scripted.folder)

    def make(name, **script):
        Rig(scripted.folder / name).script(**script)
        return f"./{name}/vllm"

    return make


def upgrade(cli, *targets, more=("--rounds", 1, "--json")):
    return cli("upgrade", "latest", *(word for to in targets for word in ("--to", to)), *more)


def test_a_safe_version_is_measured_afresh_in_turns_and_says_what_to_change(cli, scripted, version):
    original = cli("apply", scripted(n=[1, 2], load=LOAD), "--json").json
    new = version("new", version="0.33.0", diverge_at=2, gap=0.001)
    outcome = upgrade(cli, new, more=("--rounds", 2, "-n", 2, "--json"))

    (step,) = outcome.json["steps"]
    assert (outcome.status, outcome.json["verdict"], outcome.json["first_bad"]) == (0, "safe", None)
    assert (step["to"], step["reasons"], step["vllm"]) == (new, [], "0.33.0")
    assert "all at near-ties" in step["checks"][-1]["detail"]
    order = re.findall(r"under (\w+): ready", outcome.err)
    run = cli("show", step["id"], "--json").json
    assert {(r["reused_from"], len(r["boot_ids"])) for r in run["results"]} == {(None, 2)}
    assert Counter(r["n"] for r in run["results"]) == {None: 2, 2: 2}
    assert order == ["old", "new", "new", "old", "new", "old", "old", "new"]
    again = upgrade(cli, new, more=("--rounds", 1, "-n", 2))
    assert f"from run {original['id']}: safe" in again.out
    assert f'  engine: "{scripted.folder}/new/vllm"' in again.out
    assert len(scripted.boots()) == 3 + 4 + 2


def test_a_bisect_steps_around_what_does_not_start_and_goes_on_after_an_interruption(
    cli, scripted, version, monkeypatch
):
    cli("apply", scripted(n=2, load=LOAD))
    runner = "Using V2 Model Runner"
    scripts = [{}, {"exit": 1, "log": "ImportError: no kernel"}, {}, {"accept": 1, "log": runner}]
    targets = [version(f"v{at}", **script) for at, script in enumerate([*scripts, {"accept": 1}])]
    carry_out, boots = boot_runner.carry_out, []

    def interrupted_once(invocation, boot, *rest):
        boots.append(boot.setting.label)
        if len(boots) == 6:
            raise KeyboardInterrupt
        return carry_out(invocation, boot, *rest)

    monkeypatch.setattr(boot_runner, "carry_out", interrupted_once)
    assert upgrade(cli, *targets).status == 130
    outcome = upgrade(cli, *targets)
    steps = {step["to"]: step for step in outcome.json["steps"]}

    assert (outcome.status, outcome.json["verdict"]) == (1, "regressed")
    assert (outcome.json["first_bad"], list(steps)) == (
        targets[3],
        [targets[i] for i in (4, 1, 2, 3)],
    )
    assert [step["started"] for step in steps.values()] == [True, False, True, True]
    assert "no kernel" in steps[targets[1]]["reasons"][0]
    assert steps[targets[3]]["causes"] == [
        "acceptance falls most at position 2 (60% -> 0%)",
        "the model runner changed from V1 to V2",
    ]
    assert len((scripted.folder / "v4" / "boots.jsonl").read_text().splitlines()) == 2
    assert len(cli("runs", "--json").json["runs"]) == 5


def test_wrong_answers_that_the_new_baseline_shares_end_the_step_at_once(cli, scripted, version):
    cli("apply", scripted(n=2, load=LOAD))
    outcome = upgrade(cli, version("new", diverge_at=2, gap=4), more=("--json",))

    assert (outcome.status, outcome.json["first_bad"]) == (1, "./new/vllm")
    assert "by more than a near-tie" in outcome.json["steps"][0]["reasons"][0]
    assert len(scripted.boots()) == 2 + 2


def test_answers_that_go_wrong_after_the_first_pass_are_seen(cli, scripted, version):
    cli("apply", scripted(method="none", n=None, load={"repeats": 2}))
    outcome = upgrade(cli, version("new", diverge_at=0, diverge_from=6, gap=9))

    assert (outcome.status, outcome.json["verdict"]) == (1, "regressed")


def test_an_engine_that_broke_in_place_is_not_safe_against_itself(cli, scripted, version):
    cli("apply", scripted(method="none", n=None, load=LOAD))
    scripted.script(diverge_at=0, gap=9)
    (step,) = upgrade(cli, "./vllm").json["steps"]

    assert (step["verdict"], "has changed since" in step["reasons"][0]) == ("inconclusive", True)


def test_a_sampled_load_is_judged_by_its_untimed_greedy_answers(cli, scripted, version):
    cli("apply", scripted(method="none", n=None, load={**LOAD, "temperature": 0.7}))
    same, other = (
        upgrade(cli, version(name, **script)).json["steps"][0]["checks"]
        for name, script in (("same", {}), ("other", {"diverge_at": 0, "gap": 5}))
    )

    assert [check["verdict"] for check in same if check["aspect"] == "output"] == ["safe"]
    assert [check["verdict"] for check in other if check["aspect"] == "output"] == ["regressed"]


def test_greedy_answers_that_were_cut_at_other_lengths_are_the_same(cli, scripted, version):
    scripted.script(context=1500)
    load = {**LOAD, "temperature": 0.7, "max_tokens": None, "prompts": 2}
    cli("apply", scripted(method="none", n=None, load=load))
    checks = upgrade(cli, version("shorter", context=1400)).json["steps"][0]["checks"]

    assert [check["verdict"] for check in checks if check["aspect"] == "output"] == ["safe"]


def test_a_flag_hidden_among_a_lock_s_derived_settings_reaches_no_server(cli, scripted, version):
    run = cli("apply", scripted(method="none", n=None, load=LOAD), "--json").json
    lock = shutil.copytree(run["folder"], scripted.folder / "theirs") / "lock.yaml"
    keys = YAML().load(lock)
    keys["pins"]["derived"].append({"key": "serve.trust_remote_code", "value": True, "why": "."})
    YAML().dump(keys, lock)
    cli("upgrade", "./theirs", "--to", version("new"), "--rounds", 1, "--trust")

    assert ["--trust-remote-code" in boot["argv"] for boot in scripted.boots()] == [False, False]


def test_a_flag_that_it_lacks_and_bad_arguments_cost_no_boot(cli, scripted, version):
    cli("apply", scripted(method="none", n=None, load=LOAD, serve={"enable_hc_sp": True}))
    refused = upgrade(cli, version("new", version="0.31.0"))

    (step,) = refused.json["steps"]
    assert (refused.status, step["id"], step["started"]) == (1, None, False)
    assert "enable_hc_sp" in step["reasons"][0]
    for targets in (["./absent/vllm"], ["./new/vllm", "./new/vllm"], [""], ["./prompts.txt"], []):
        assert upgrade(cli, *targets).status == 2
    assert upgrade(cli, "./new/vllm", more=("-n", 9)).status == 2
    assert len(scripted.boots()) == 1


def test_the_manual_s_ci_job_runs_as_written(cli, scripted, version, tmp_path, empty_database):
    *_, job = blocks(TOP / "docs" / "upgrading.md", "yaml")
    (script,) = [
        step["run"] for step in YAML().load(job)["jobs"]["upgrade"]["steps"] if "run" in step
    ]
    cli("lock", scripted(n=2, load=LOAD))
    (tmp_path / "specctl").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m specctl "$@"\n')
    (tmp_path / "specctl").chmod(0o755)
    (scripted.folder / "specctl-runs").mkdir()
    shutil.copy(empty_database, scripted.folder / "specctl-runs")
    summary, path = tmp_path / "summary.md", f"{tmp_path}:{os.environ['PATH']}"
    env = {"NEXT": version("new", accept=1), "GITHUB_STEP_SUMMARY": str(summary), "PATH": path}
    # As GitHub starts `shell: bash`.
    command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
    ended = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)

    assert ended.returncode == 1, ended.stderr
    assert "Likely cause: acceptance falls most at position 2" in summary.read_text()
    assert len(list(scripted.folder.glob("specctl-runs/runs/*/report.html"))) == 2
