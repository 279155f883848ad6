"""No number from a broken measurement is advised, exported or published."""

import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from specctl.engine import interference
from specctl.engine.gpus import Use
from specctl.experiment.machine import Gpu
from tests.sharing.helpers import everything_in, set_speeds
from tests.support import by_n, codes

pytestmark = pytest.mark.slow

DRAFT = {"method": "draft_model", "draft": "./draft"}


def severities(result, code):
    return [found["severity"] for found in result["findings"] if found["code"] == code]


def test_a_pass_in_which_a_kernel_was_compiled_is_measured_again(cli, scripted):
    scripted.script(n2={"compile_at": [3]})
    result = by_n(cli("apply", scripted(n=2), "--json").json)[2]

    assert severities(result, "kernel-compiled") == ["note"]
    assert (result["measured_prompts"], result["output_tokens"]) == (4, 3 * 4 * 12)
    assert result["speedup_ci"]


def test_a_baseline_that_keeps_compiling_leaves_no_verdict_and_is_not_reused(cli, scripted):
    scripted.script(n0={"compile_at": list(range(100))})
    run = cli("apply", scripted(n=2), "--json").json

    assert all("warning" in severities(result, "kernel-compiled") for result in run["results"])
    assert by_n(run)[2]["speedup_verdict"] == "inconclusive"
    assert run["recommendations"][0]["summary"] == "undecided, as the measurement was disturbed"
    assert "kernel-compiled" in cli("export", "latest", "-n", 2).err
    scripted.script()
    again = cli("apply", scripted(n=2), "--json").json
    assert (again["boots"], "kernel-compiled" in codes(by_n(again)[2])) == (2, False)


def test_the_speed_of_the_host_s_cpu_is_recorded_with_each_pass(cli, scripted, monkeypatch):
    monkeypatch.setattr(interference, "probe_seconds", lambda: 1e-4 * len(scripted.boots()))
    monkeypatch.setattr(interference, "_FEWEST_PROBES", 1)
    outcome = cli("apply", scripted(n=2, load={"repeats": 1, "rounds": 1}))

    assert "The host's CPU ran at 0.5 times the speed" in " ".join(outcome.out.split())


def test_other_work_on_every_core_makes_it_inconclusive(cli, scripted, bothered, monkeypatch):
    def never_idle(percpu):
        rest = dict.fromkeys(("nice", "system", "steal", "idle", "iowait"), 0)
        return [SimpleNamespace(user=10 * time.monotonic(), **rest)] * os.cpu_count()

    monkeypatch.setattr(interference.psutil, "cpu_times", never_idle)
    monkeypatch.setattr(interference, "_SHORTEST_LOOK", 0)
    outcome = cli("apply", path := scripted(n=2, load={"repeats": 1}), "--json")
    run = outcome.json

    assert "Other work" in outcome.err.partition("Boot 2")[0]
    assert "the recipe and -n" in cli("export", run["id"], "-n", 2).err
    assert cli("apply", path, "--set", "waive=other-work", "--json").json["boots"] == 0
    assert "other-work" in codes(by_n(run)[2])
    assert (by_n(run)[2]["speedup_verdict"], by_n(run)[2]["speedup_ci"]) == ("inconclusive", None)
    assert run["recommendations"][0]["speedup"] is None

    waived = cli("apply", path, "--set", "waive=other-work", "--fresh", "--json")
    assert "other-work" in codes(by_n(waived.json)[2])
    assert "Other work" not in waived.err


@pytest.mark.parametrize(("loads", "found"), [([90, 40, 3], 0), ([60] * 100, 60)])
def test_load_that_stays_on_an_idle_servers_gpu_is_other_work(monkeypatch, loads, found):
    class Quiet:
        processes, new_log = list, str

    readings = iter(loads)
    monkeypatch.setattr(interference, "use_of", lambda gpu: Use(percent=next(readings)))
    monkeypatch.setattr(interference, "_GPU_RESTS_WITHIN", 0.5 if found else 60)

    gpu = Gpu(index=0, platform="rocm", name="MI300X", memory=1, gfx="gfx942")
    assert interference.Interference(Quiet(), [gpu]).other_gpu_percent() == found


def test_a_collapsed_draft_is_stopped_in_its_first_pass_and_its_other_n_cost_no_boot(cli, scripted):
    (scripted.folder / "prompts.txt").write_text("".join(f"Prompt {n}\n" for n in range(500)))
    recipe = scripted(**DRAFT, n=[2, 4, 6], load={"repeats": 1, "prompts": 500, "max_tokens": 50})
    scripted.script(accept=0, n2={"step_seconds": 0.002})
    outcome = cli("apply", recipe, "--json")
    results = by_n(outcome.json)

    assert (outcome.status, [boot["n"] for boot in scripted.boots()]) == (1, [0, 2])
    assert len(scripted.requests()) < 500 + 100
    assert [severities(results[n], "acceptance-collapse") for n in (2, 4, 6)] == [["error"]] * 3
    assert "for this target" in results[2]["findings"][0]["fix"]


def test_a_waiver_has_a_collapsed_draft_measured(cli, scripted):
    scripted.script(accept=0)
    recipe = scripted(**DRAFT, waive="acceptance-collapse", load={"max_tokens": 50})

    assert [r["status"] for r in cli("apply", recipe, "--json").json["results"]] == ["ok"] * 3


@pytest.mark.parametrize("waive", [None, "output-mismatch"])
def test_wrong_output_is_best_or_exported_only_with_a_waiver(cli, scripted, waive):
    scripted.script(n4={"diverge_at": 5, "gap": 3})
    run = cli("apply", scripted(waive=waive), "--json").json
    set_speeds(Path(run["folder"]), {(1, 2): 1.5, (1, 4): 3})
    exported = cli("export", "latest", "-n", 4)

    assert cli("show", "--json").json["recommendations"][0]["n"] == (4 if waive else 2)
    assert exported.status == (0 if waive else 1)
    assert ("output differed" in exported.out) if waive else ("output-mismatch" in exported.err)


def test_a_setting_that_dies_under_load_is_not_best_at_another(cli, scripted):
    scripted.script(n4={"crash_at": 16})
    run = cli("apply", scripted(load={"concurrency": [1, 2]}), "--json").json
    set_speeds(Path(run["folder"]), {(1, 2): 1.5, (1, 4): 3})
    shown = cli("show", "--json").json

    assert shown["recommendations"][0]["n"] == 2
    assert ["failed-elsewhere" in codes(r) for r in shown["results"] if r["n"] == 4] == [
        True,
        False,
    ]


def test_a_private_run_keeps_no_error_or_parser_line_that_quotes_its_text(cli, scripted, home):
    quoting = "ERROR 01-01 00:00:00 [hermes_tool_parser.py:9] cannot read Prompt number 1"
    scripted.script(log=quoting, n2={"error_event_at": 3})
    run = cli("apply", scripted(n=2, private=True), "--json").json

    assert "the server sent an error" in by_n(run)[2]["findings"][0]["message"]
    assert "Prompt number" not in everything_in(home / "runs")


@pytest.mark.parametrize(
    ("change", "verdict"), [({}, "reproduced"), ({"diverge_at": 3, "gap": 9}, "differs")]
)
def test_the_greedy_rows_of_a_replayed_log_must_repeat(cli, scripted, change, verdict):
    rows = [{"prompt": f"Question number {n}", "temperature": n % 2} for n in range(6)]
    (scripted.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = {"source": "./log.jsonl", "replay": True}
    cli("apply", scripted(method="none", n=None, dataset=dataset))
    scripted.script(**change)

    assert cli("reproduce", "--json").json["outputs"]["verdict"] == verdict
    assert cli("diff", "--json").json["results"][0]["answers_changed"] == (3 if change else 0)
