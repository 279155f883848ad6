"""Whole runs with scans. A pass's time comes from a cost model, so no clock picks a winner."""

import csv
import io
from pathlib import Path

import pytest

from specctl.engine.interference import Interference
from specctl.measure import passes
from specctl.planning.matrix import TrialMatrix
from specctl.record.folder import RunFolder
from specctl.record.sharing import Shareable
from specctl.runner.boot import curves, scan
from specctl.runner.runs.reuse import boots_left
from tests.support import by_n, codes

V2 = "Using V2 Model Runner"
SPEEDUPS = {0: 1, 1: 1.4, 2: 2.0, 4: 1.6}
CURVE = dict.fromkeys(("concurrency", "max_tokens", "repeats", "rounds")) | {"max_seconds": 6}


@pytest.fixture(autouse=True)
def speedups(monkeypatch):
    """By N; a test may put in a dict by concurrency."""
    table, real = dict(SPEEDUPS), passes.timed_pass

    def timed_pass(client, plan, *others):
        timed, answers = real(client, plan, *others)
        slots, counters = plan.workload.at_once, timed.counters
        speedup = table[(counters.drafted or 0) // (counters.drafts or 1)]
        latency = 1 / (speedup[slots] if isinstance(speedup, dict) else speedup)
        timed.ttft, timed.latency = [0.01] * len(timed.tokens), [latency] * len(timed.tokens)
        timed.seconds, timed.client_cpu_seconds = sum(timed.latency) / slots, 0
        if plan.workload.curve:  # A projection goes by steps, so all must cost the same.
            timed.chunks, timed.steps_per_chunk, timed.gaps = timed.tokens, 1, []
        return timed, answers

    monkeypatch.setattr(passes, "timed_pass", timed_pass)
    return table


@pytest.fixture(autouse=True)
def on_the_v2_runner(scripted):
    scripted.script(log=V2)


def recipe(scripted, n=(1, 2, 4), **load):
    return scripted(n=list(n), load={"scan": None, "drain": True, "max_tokens": 30, **load})


def booted(scripted):
    return ["scan" if "--scheduler-cls" in b["argv"] else b["n"] for b in scripted.boots()]


def sources(run):
    return {result["n"]: result["measured_on"] for result in run["results"]}


def test_a_scan_chooses_the_n_and_an_ordinary_boot_decides(cli, scripted):
    plan = cli("plan", path := recipe(scripted)).out
    run = cli("apply", path, "--json").json

    assert "3 boots" in plan and "a scan of N=1, 2, 4: 3 trials" in plan
    assert (booted(scripted), run["boots"]) == ([0, "scan", 2], 3)
    assert sources(run) == {None: "boot", 1: "scan", 2: "boot", 4: "scan"}
    assert (run["verdict"], run["chosen"]) == ("speculate", [by_n(run)[2]["trial"]])
    assert by_n(run)[4]["speedup"] == pytest.approx(1.6)
    assert by_n(run)[4]["step_ms"] == {"total": 10, "draft": 1, "verify": 7, "sample": 1}
    assert "ngram N=4 (scan)" in cli("show").out
    rows = csv.DictReader(io.StringIO(cli("show", "--csv").out))
    assert [row["measured_on"] for row in rows] == ["boot", "scan", "boot", "scan"]
    exported = cli("export", "latest").out
    assert '"num_speculative_tokens": 2' in exported and "specctl_scan" not in exported
    assert "only in a scan" in cli("export", "latest", "-n", 4).err
    assert "only in a scan" in cli("upgrade", "--to", scripted.folder / "vllm", "-n", 4).err

    # A cluster finds nothing left to do, and keeps a scan in one job.
    matrix = TrialMatrix.of((folder := RunFolder(Path(run["folder"]))).lock())
    assert boots_left(matrix, folder) == [] and len(matrix.split(1)) == 1

    # Another call reuses the scan, and a reproduction repeats only the ordinary boots.
    assert "0 boots" in cli("plan", path).out
    assert sources(cli("tune", path, "--json").json) == sources(run)
    assert cli("reproduce", run["id"], "--json").json["boots"] == 2
    assert booted(scripted) == [0, "scan", 2, 0, 2]


def test_values_of_n_that_are_too_close_to_call_are_timed_again(
    cli, scripted, speedups, monkeypatch
):
    def switch_to(client, n, workload, real=scan.switch_to):
        """N=2 leads only through a lucky first pass at concurrency 2."""
        turns.append(n)
        speedups[2] = 1.7 if len(turns) > 6 else 2.0
        real(client, n, workload)

    turns, speedups[1] = [], 1.98
    monkeypatch.setattr(scan, "switch_to", switch_to)
    monkeypatch.setattr("specctl.loads.surveyed._LEAST_TIME", 0)
    path = recipe(scripted, concurrency=[1, 2], curve=True, drain=False, repeats=None)
    run = cli("apply", path, "--json").json
    scanned = RunFolder(Path(run["folder"])).measurements(with_scans=True)
    again = [m for m in scanned if m.outcome.passes == len(m.passes) == 3]

    assert turns == [1, 2, 4, 4, 2, 1, 1, 2]
    assert sorted((m.boot.setting.n, m.outcome.workload.at_once) for m in again) == [(1, 2), (2, 2)]
    assert booted(scripted) == [0, "scan", 1]
    assert by_n(run)[2]["speedup"] == pytest.approx(2 / (1 / 2.0 + 1 / 1.7), rel=0.001)


def test_an_n_that_alone_keeps_up_at_every_load_is_not_timed_again(
    cli, scripted, speedups, monkeypatch
):
    speedups[1] = {1: 1.4, 2: 1.98, 64: 1}
    monkeypatch.setattr("specctl.loads.surveyed._LEAST_TIME", 0)
    path = recipe(scripted, concurrency=[1, 2], curve=True, drain=False, repeats=None)
    outcome = cli("apply", path)

    assert "timed again" not in outcome.err
    assert booted(scripted) == [0, "scan", 2]


def test_the_gate_needs_an_ordinary_boot_only_of_the_n_that_a_advised(cli, scripted, speedups):
    def open_checks(a, b):
        checks = cli("diff", a["id"], b["id"], "--gate", "--json").json["gate"]["checks"]
        drafted = [check for check in checks if "N=" in check["trial"]]
        assert "regressed" not in {check["verdict"] for check in drafted}
        return [(c["trial"].split()[1], c["detail"]) for c in drafted if c["aspect"] == "run"]

    every_n = cli("apply", recipe(scripted, scan=False), "--json").json
    best_at_2 = cli("apply", recipe(scripted), "--fresh", "--json").json
    speedups |= {1: 1.3, 2: 1.1, 4: 1.2}
    best_at_1 = cli("apply", recipe(scripted), "--fresh", "--json").json

    assert open_checks(every_n, best_at_2) == []
    assert open_checks(best_at_2, best_at_1) == [("N=2", "B measured it only in a scan")]


def test_no_expected_figure_is_lost_to_a_scan(cli, scripted):
    keys = {"n": [1, 2, 4], "expect": [{"n": 4, "speedup": 1.6, "source": "A paper"}]}
    plan = cli("plan", scripted(**keys, load={"scan": None}), "--json").json
    load = {"scan": True, "drain": True, "max_tokens": 30}
    run = cli("apply", scripted(**keys, load=load), "--json").json

    assert [boot["n"] for boot in plan["boots"]] == [None, 1, 2, 4]
    assert [(row["trial"], row["verdict"]) for row in run["expected"]] == [
        (by_n(run)[4]["trial"], "not judged")
    ]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"ignore_plugin": True}, "asked for N=1, but counted"),
        pytest.param({"exit": 1}, "exited with status 1", marks=pytest.mark.slow),
        pytest.param({"crash_at": 14}, "HIP error", marks=pytest.mark.slow),
    ],
)
def test_a_faulty_scan_yields_no_figure_and_every_n_is_booted(cli, scripted, fault, reason):
    scripted.script(log=V2, scan=fault)
    run = cli("apply", recipe(scripted, n=[1, 2], scan=True), "--json").json

    assert booted(scripted) == [0, "scan", 1, 2]
    assert (run["status"], run["verdict"]) == ("finished", "speculate")
    assert sources(run) == {None: "boot", 1: "boot", 2: "boot"}
    assert by_n(run)[1]["step_ms"] is None
    (note,) = [found for found in run["findings"] if found["code"] == "not-scanned"]
    assert reason in note["message"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "tune"])
def test_where_the_chosen_n_fails_on_its_own_boot_the_next_is_booted(cli, scripted, command):
    scripted.script(log=V2, n2={"exit": 1})
    run = cli(command, recipe(scripted), "--json").json

    assert booted(scripted) == [0, "scan", 2, 4]
    assert run["chosen"] == [by_n(run)[4]["trial"]]


@pytest.mark.slow
def test_an_interrupted_scan_starts_again_beside_one_baseline(cli, scripted, monkeypatch):
    switch = scan.switch_to

    def interrupt_at_2(client, n, workload):
        if n == 2:
            raise KeyboardInterrupt
        switch(client, n, workload)

    monkeypatch.setattr(scan, "switch_to", interrupt_at_2)
    path = recipe(scripted)
    assert cli("apply", path).status == 130
    monkeypatch.setattr(scan, "switch_to", switch)
    run = cli("apply", path, "--json").json

    assert booted(scripted) == [0, "scan", 0, "scan", 2]
    assert run["verdict"] == "speculate"


@pytest.mark.slow
def test_a_schedule_follows_from_the_scan_and_gets_an_ordinary_boot(cli, scripted, speedups):
    speedups |= {1: {1: 1.2, 4: 1.9}, 3: {1: 2.4, 4: 1.2}, 2: 1.3}
    cli("apply", recipe(scripted, n=[1, 2, 3], concurrency=[1, 4], rounds=None))

    assert booted(scripted)[:4] == [0, "scan", 3, 3]
    assert "[[1, 2, 3], [3, 4, 1]]" in scripted.boots()[3]["argv"][-1]


@pytest.mark.slow
def test_a_plain_verdict_says_why_a_smaller_n_was_not_booted(cli, scripted, speedups):
    speedups |= {1: {1: 1.4, 2: 0.7}, 2: {1: 2.0, 2: 0.6}, 4: {1: 1.6, 2: 0.5}}
    run = cli("apply", recipe(scripted, concurrency=[1, 2]), "--json").json

    assert (run["verdict"], booted(scripted)) == ("plain", [0, "scan", 2])
    (line,) = (line for line in run["decision"] if "lost in the scan" in line)
    assert line.startswith("N=1 had no ordinary boot") and "at concurrency 2: 0.70x" in line


def test_a_plain_verdict_does_not_explain_a_larger_n(cli, scripted, speedups):
    speedups |= {1: {1: 1.4, 2: 0.7}, 2: {1: 1.2, 2: 0.6}, 4: {1: 1.1, 2: 0.5}}
    run = cli("apply", recipe(scripted, concurrency=[1, 2]), "--json").json

    assert (run["verdict"], booted(scripted)) == ("plain", [0, "scan", 1])
    assert "lost in the scan" not in str(run["decision"])


def test_a_curve_that_ends_early_costs_no_second_baseline(cli, scripted, monkeypatch):
    monkeypatch.setattr("specctl.runner.boot.curves.ends_curve", lambda *_: True)
    path = recipe(scripted, concurrency=[1, 2, 4], curve=True, drain=False)
    run = cli("apply", path, "--json").json

    assert booted(scripted) == [0, "scan", 2]
    assert {result["concurrency"] for result in run["results"]} == {1, 2}


@pytest.mark.slow
def test_a_shared_copy_keeps_the_scan_and_no_private_text(cli, scripted, with_report, tmp_path):
    run = cli("apply", recipe(scripted), "--json").json
    folder = RunFolder(Path(run["folder"]))
    copy = Shareable.of(folder).copy_to(tmp_path / "copy", folder.info())

    assert len([m for m in copy.measurements(with_scans=True) if m.boot.scan and m.outcome.ok]) == 3
    assert "N=4 (scan)" in (folder.path / "report.html").read_text()
    assert not list(copy.path.rglob("*.jsonl*"))


@pytest.mark.slow
def test_a_budget_too_small_for_a_scan_goes_to_the_search(cli, scripted):
    run = cli("tune", recipe(scripted), "--max-boots", 2, "--json").json

    assert "scan" not in booted(scripted) and "not-scanned" in codes(run)


@pytest.mark.parametrize(
    ("keys", "version", "reason"),
    [
        ({"load": {"scan": False}}, "0.32.0", None),
        ({"load": {"scan": None}}, "0.31.0", None),
        ({}, "0.31.0", "vLLM 0.31.0"),
        ({}, "0.37.0", "vLLM 0.37.0"),
        ({"load": {"scan": True, "rate": 2}}, "0.32.0", "has a rate"),
        ({"serve": {"scheduler_cls": "my.Own"}}, "0.32.0", "`scheduler_cls`"),
        ({"serve": {"data_parallel_size": 2}}, "0.32.0", "parallelism"),
    ],
)
def test_where_there_is_no_scan(cli, scripted, keys, version, reason):
    scripted.script(version=version)
    plan = cli("plan", scripted(**{"n": [1, 2, 4], "load": {"scan": True}, **keys}), "--json").json

    assert [(boot["n"], boot.get("scan")) for boot in plan["boots"]] == [
        (n, None) for n in (None, 1, 2, 4)
    ]
    notes = [found["message"] for found in plan["findings"] if found["code"] == "not-scanned"]
    assert [reason in message for message in notes] == [True] * bool(reason)


@pytest.fixture
def busy_during(scripted, monkeypatch):
    """The numbers of the boots, from 1, during which other work takes every core."""
    numbers, real = set(), Interference.annotate

    def annotate(self, timed):
        real(self, timed)
        timed.starved_share = float(len(scripted.boots()) in numbers)

    monkeypatch.setattr(Interference, "annotate", annotate)
    return numbers


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "busy", "boots", "verdict"),
    [
        ([2], {1}, [0, 2, 0], "speculate"),
        ([2], {2}, [0, 2, 2], "speculate"),
        ([2], {1, 2}, [0, 2, 0, 2], "speculate"),
        ([2], {1, 2, 3}, [0, 2, 0], "undecided"),
        ([2], {2, 3}, [0, 2, 2], "undecided"),
        ([1, 2, 4], {1}, [0, "scan", 0, 2], "speculate"),
        ([1, 2, 4], {1, 2, 3, 4, 5}, [0, "scan", 0, 1, 2, 4, 0, 1, 2], "speculate"),
    ],
)
def test_a_disturbed_boot_is_repeated_once_the_machine_is_quiet(
    cli, scripted, busy_during, n, busy, boots, verdict
):
    busy_during |= busy
    run = cli("apply", path := recipe(scripted, n, rounds=None), "--json").json

    assert (booted(scripted), run["verdict"]) == (boots, verdict)
    if verdict == "speculate":
        assert by_n(run)[2]["speedup"] == pytest.approx(2) and by_n(run)[2]["speedup_ci"]
        assert cli("apply", path, "--json").json["boots"] == 0


def test_stated_rounds_get_no_repeat_and_the_verdict_names_each_disturbed_load(
    cli, scripted, busy_during
):
    busy_during.add(1)
    said = " ".join(cli("apply", recipe(scripted, [2], concurrency=[1, 2])).out.split())

    assert booted(scripted) == [0, 2]
    assert "The times at concurrency 1 and at concurrency 2 are unreliable" in said
    assert "to forward" not in said


def test_a_scanned_n_has_no_acceptance_beyond_its_own_positions(cli, scripted):
    results = by_n(cli("apply", recipe(scripted), "--json").json)

    assert [len(results[n]["per_position"]) for n in (1, 2, 4)] == [1, 2, 4]


@pytest.mark.parametrize(
    ("best", "accepted", "is_said"), [(2, 4, False), (4, 2, False), (4, 4, True)]
)
def test_the_verdict_says_when_a_larger_n_may_be_better(
    cli, scripted, speedups, best, accepted, is_said
):
    scripted.script(log=V2, accept=accepted)
    speedups[best] = 3
    said = " ".join(cli("apply", recipe(scripted)).out.split())

    assert ("is the largest that was tried" in said) == is_said


def test_the_report_s_first_page_says_what_was_not_measured(cli, scripted):
    cli("apply", recipe(scripted, [2], concurrency=[1, 2]))
    cli("report", "latest", "-o", page := scripted.folder / "page.html")
    caveats = page.read_text().partition("Caveats")[2].partition("Deploy it")[0]

    assert "No load above concurrency 2 was measured" in caveats
    assert "100% of answers were cut off" in caveats and "projected" not in caveats


@pytest.mark.slow
def test_a_disturbed_point_does_not_end_a_curve(cli, scripted, busy_during, monkeypatch):
    monkeypatch.setattr(curves, "ends_curve", lambda *_: True)
    busy_during.add(1)
    run = cli("apply", scripted(n=2, load=CURVE, serve={"max_num_seqs": 16}), "--json").json

    assert {result["concurrency"] for result in run["results"]} == {1, 4, 16}
    assert run["verdict"] == "speculate"


@pytest.mark.slow
def test_a_repeated_setting_keeps_the_end_of_its_curve(cli, scripted, busy_during, monkeypatch):
    monkeypatch.setattr(curves, "ends_curve", lambda *_: True)
    busy_during.add(2)
    run = cli("apply", path := scripted(n=2, load=CURVE), "--json").json
    folder = RunFolder(Path(run["folder"]))

    assert booted(scripted) == [0, 2, 2]
    assert {result["concurrency"] for result in run["results"]} == {1, 4}
    assert boots_left(TrialMatrix.of(folder.lock()), folder) == []
    assert all(boot["reused"] for boot in cli("plan", path, "--json").json["boots"])


@pytest.mark.slow
def test_tune_still_derives_a_schedule_after_a_disturbed_baseline(
    cli, scripted, busy_during, speedups
):
    scripted.script(log=V2, version="0.36.0")
    speedups.update({1: {1: 1.2, 4: 1.6}, 4: {1: 2.5, 4: 0.7}, 3: 1.5})
    busy_during.add(1)
    run = cli("tune", recipe(scripted, [1, 4], rounds=None, concurrency=[1, 4]), "--json").json

    assert "ngram-schedule" in {result["candidate"] for result in run["results"]}


@pytest.mark.slow
def test_tune_s_budget_can_end_at_the_repeat_after_a_scan(cli, scripted, busy_during):
    busy_during |= {1, 2, 3}
    scripted.script(log=V2, n0={"crash_at": 12})
    path = recipe(scripted, rounds=None, concurrency=[1, 2, 3, 4, 5, 6])

    assert "budget-spent" in codes(cli("tune", path, "--max-boots", 4, "--json").json)
