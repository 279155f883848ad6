"""What a scan leads to at each load, on servers whose true speed-ups are known."""

from dataclasses import dataclass, field

import pytest

from specctl.measure import passes
from specctl.methods.schedules import SCHEDULE_KEY, tier_at
from specctl.runner.boot.trial import Trial
from tests.support import codes

LOADS = [1, 4, 8]
# EAGLE-3 on an H200 at concurrency 1, 16 and 64: each N's speed-ups, and its tail at the last.
H200 = {
    1: [1.39, 1.22, 1.04],
    2: [1.51, 1.28, 1.03],
    3: [1.63, 1.33, 1.04],
    5: [1.55, 1.35, 0.88],
}
TAILS = {1: 1.18, 2: 1.35, 3: 1.4, 5: 1.82}


@dataclass
class Truth:
    speedups: dict = field(default_factory=lambda: dict(H200))
    tails: dict = field(default_factory=lambda: dict(TAILS))
    tails_on_a_boot: dict = field(default_factory=lambda: {1: 1.25})
    schedule_speed: float = 1
    boot_speed: float = 1
    slow_cpu_in_a_scan: tuple = ()  # N and the load
    slow_cpu_on_a_boot: tuple = ()
    interrupts: object = lambda boot, load: False

    def latencies(self, boot, load, requests):
        setting = boot.setting
        n, *_ = tier_at(setting.speculative, load) or [setting.n]
        mean = 1 / self.speedups[n][LOADS.index(load)] if n else 1
        mean /= self.schedule_speed if setting.is_scheduled else 1
        mean /= self.boot_speed if n and not boot.scan else 1
        tails = self.tails | ({} if boot.scan else self.tails_on_a_boot)
        if not (tail := load == LOADS[-1] and tails.get(n)):
            return [mean] * requests
        return [(5 * mean - tail) / 4 if at % 5 else tail for at in range(requests)]


@pytest.fixture
def truth(monkeypatch, scripted):
    model, boots, run, real = Truth(), [], Trial.run, passes.timed_pass

    def run_trial(trial):
        if model.interrupts(trial.boot, trial.workload.at_once):
            raise KeyboardInterrupt
        boots.append(trial.boot)
        return run(trial)

    def timed_pass(client, plan, *others):
        timed, answers = real(client, plan, *others)
        slots, requests = plan.workload.at_once, len(timed.tokens)
        timed.ttft, timed.latency = [0.01] * requests, model.latencies(boots[-1], slots, requests)
        timed.seconds, timed.client_cpu_seconds = sum(timed.latency) / slots, 0
        slow = model.slow_cpu_in_a_scan if boots[-1].scan else model.slow_cpu_on_a_boot
        is_slow = (boots[-1].setting.n, slots) == slow and not boots[-1].setting.is_scheduled
        timed.cpu_probe = 1.8e-4 if is_slow else 1e-4
        return timed, answers

    monkeypatch.setattr(Trial, "run", run_trial)
    monkeypatch.setattr(passes, "timed_pass", timed_pass)
    scripted.script(log="Using V2 Model Runner")
    (scripted.folder / "prompts.txt").write_text("".join(f"Prompt {i}\n" for i in range(30)))
    return model


@pytest.fixture
def recipe(scripted, truth):
    def write(rounds=1):
        load = {"scan": None, "drain": True, "repeats": 2, "concurrency": LOADS, "rounds": rounds}
        return scripted(n=list(truth.speedups), load=load | {"max_tokens": 30})

    return write


def booted(scripted):
    def name(boot):
        is_scheduled = SCHEDULE_KEY in boot["argv"][-1]
        return "scan" if "--scheduler-cls" in boot["argv"] else "schedule" if is_scheduled else None

    return [name(boot) or boot["n"] for boot in scripted.boots()]


def offered(run):
    """At each load, the true N of its recommendation."""
    results = {result["trial"]: result for result in run["results"]}
    picks = [results.get(pick["trial"]) for pick in run["recommendations"]]
    assert {pick["measured_on"] for pick in picks if pick} == {"boot"}
    return [
        pick and (tier_at(pick["setting"]["speculative"], load) or [pick["n"] or 0])[0]
        for pick, load in zip(picks, LOADS, strict=True)
    ]


def schedules(run):
    every = (result["setting"]["speculative"].get(SCHEDULE_KEY) for result in run["results"])
    return {str(ranges) for ranges in every if ranges}


def test_with_stated_rounds_the_best_n_of_the_lighter_loads_is_booted(cli, scripted, recipe):
    run = cli("apply", path := recipe(), "--json").json
    headline, reason, *rest = run["decision"]

    assert booted(scripted) == [0, "scan", 1, 3]
    assert (run["verdict"], offered(run)) == ("plain", [3, 3, 0])
    assert "baseline" in headline and "latency is 1.40x" in reason
    assert f"below concurrency 4, use `specctl export {run['id']} --concurrency 4`" in str(rest)
    assert '"num_speculative_tokens": 3' in cli("export", "latest", "--concurrency", 4).out
    assert "0 boots" in cli("plan", path).out


def test_a_tail_that_rounds_cannot_clear_is_avoided_by_a_schedule(cli, scripted, recipe, truth):
    truth.speedups = {1: [1.2, 1.1, 0.6], 2: [1.4, 1.2, 0.6], 3: [2, 1.8, 1.3]}
    truth.tails, truth.tails_on_a_boot, truth.slow_cpu_on_a_boot = {}, {3: 1.5}, (3, 8)
    run = cli("apply", recipe(rounds=None), "--json").json

    assert booted(scripted).count(3) == 3
    assert (run["verdict"], schedules(run)) == ("speculate", {"[[1, 5, 3], [6, 8, 0]]"})


def test_one_schedule_serves_every_load_and_avoids_each_loss(cli, scripted, recipe):
    run = cli("apply", path := recipe(rounds=None), "--json").json

    assert booted(scripted)[:4] == [0, "scan", 1, "schedule"]
    assert {*booted(scripted)[4:]} <= {0, "schedule"}  # further rounds
    assert schedules(run) == {"[[1, 5, 3], [6, 8, 0]]"}
    assert (run["verdict"], offered(run)) == ("speculate", [3, 3, 0])
    assert "0 boots" in cli("plan", path).out


def test_a_slow_boot_does_not_change_which_n_the_scan_found_fastest(cli, truth, recipe):
    truth.speedups = {1: [1.3, 1.3, 1.3], 2: [1.5, 1.5, 1.5], 3: [1.6, 1.6, 1.6]}
    truth.tails, truth.tails_on_a_boot, truth.boot_speed = {}, {}, 0.9
    lines = cli("apply", recipe(), "--json").json["decision"]

    assert "was 3 at concurrency 1, 4, 8." in str(lines)


def test_plan_shows_what_is_left_of_an_interrupted_further_round(cli, scripted, truth, recipe):
    truth.speedups, truth.tails = {3: [1.03, 1.12, 1.12]}, {}
    truth.interrupts = lambda boot, load: (boot.round, boot.setting.n, load) == (2, 3, 4)
    path = recipe(rounds=None)
    assert cli("apply", path).status == 130
    boots = cli("plan", path, "--json").json["boots"]

    left = [(b["n"], b["round"], len(b["trials"])) for b in boots if not b["reused"]]
    assert left == [(None, 2, 2), (3, 2, 2)]
    truth.interrupts, before = lambda boot, load: False, len(scripted.boots())
    cli("apply", path)
    assert booted(scripted)[before:][:2] == [0, 3]
    assert "0 boots" in cli("plan", path).out


def test_a_gap_that_drift_between_boots_would_hide_leads_to_a_schedule(cli, truth, recipe):
    truth.speedups, truth.tails_on_a_boot = {n: [1.5, 1.5, 1.5] for n in (1, 2)}, {}
    truth.speedups[3], truth.tails = [1.6, 1.5, 1.3], {}
    run = cli("apply", recipe(rounds=None), "--json").json

    assert schedules(run) == {"[[1, 2, 3], [3, 8, 1]]"}
    assert offered(run) == [3, 1, 1]


@pytest.mark.parametrize("rounds", [1, None])
def test_a_tie_or_the_noise_of_a_pass_costs_no_boot(cli, scripted, truth, recipe, rounds):
    truth.speedups = {1: [1.3, 1.3, 1.3], 3: [1.6, 1.5, 1.5], 7: [1.63, 1.56, 1.3]}
    truth.tails = truth.tails_on_a_boot = {}
    run = cli("apply", recipe(rounds), "--json").json

    assert (booted(scripted), offered(run)) == ([0, "scan", 3], [3, 3, 3])


@pytest.mark.parametrize(
    ("version", "ranges", "fixed"),
    [("0.32.0", "[[1, 2, 3], [3, 8, 1]]", {1, 5}), ("0.34.0", "[[1, 2, 5], [3, 8, 1]]", {1})],
)
def test_a_schedule_misses_no_graph_and_an_n_that_it_lacks_is_booted(
    cli, scripted, truth, recipe, version, ranges, fixed
):
    scripted.script(log="Using V2 Model Runner", version=version)
    truth.speedups = {1: [1.4, 1.6, 1.6], 3: [1.6, 1.4, 1.3], 5: [1.8, 1.3, 1.3]}
    truth.tails = truth.tails_on_a_boot = {}
    run = cli("apply", recipe(rounds=None), "--json").json

    assert schedules(run) == {ranges}
    assert {*booted(scripted)} == {0, "scan", "schedule", *fixed}
    assert offered(run) == [5, 1, 1]
    assert ("schedule-slowed" in codes(run)) == (version == "0.32.0")


@pytest.mark.slow
def test_a_schedule_that_turns_out_slow_gives_way_to_the_fixed_n(cli, scripted, truth, recipe):
    truth.schedule_speed = 0.7
    run = cli("apply", recipe(rounds=None), "--json").json

    assert booted(scripted) == [0, "scan", 1, "schedule", 3]
    assert (run["verdict"], offered(run)) == ("plain", [3, 3, 0])


@pytest.mark.slow
def test_where_the_budget_ends_first_the_slower_n_is_not_offered(cli, scripted, truth, recipe):
    truth.schedule_speed = 0.7
    run = cli("tune", recipe(), "--max-boots", 4, "--json").json
    refusal = cli("export", "latest", "--concurrency", 1)

    assert booted(scripted) == [0, "scan", 1, "schedule"]
    assert offered(run) == [None, None, 0] and "--concurrency" not in str(run["decision"])
    assert refusal.status == 1 and "N=3 leads in the scan" in refusal.err
    assert cli("export", "latest", "--concurrency", 1, "-n", 1).status == 0
    assert offered(cli("tune", recipe(), "--json").json) == [3, 3, 0]


@pytest.mark.slow
def test_the_boot_of_a_loads_best_n_is_resumed(cli, truth, recipe):
    truth.interrupts = lambda boot, load: (boot.setting.n, boot.scan, load) == (3, [], 8)
    assert cli("apply", recipe()).status == 130
    truth.interrupts = lambda boot, load: False
    run = cli("apply", recipe(), "--json").json

    assert (run["verdict"], offered(run)) == ("plain", [3, 3, 0])


@pytest.mark.parametrize("rounds", [1, None])
def test_a_best_n_that_seems_to_lose_gives_way_to_one_that_does_not(
    cli, scripted, recipe, truth, rounds
):
    truth.speedups = {1: [1.7, 1.5, 1.2], 2: [2.4, 2.0, 0.93], 3: [2.6, 2.2, 0.93]}
    truth.tails, truth.tails_on_a_boot, truth.schedule_speed = {}, {}, 0.7
    run = cli("apply", recipe(rounds), "--json").json

    assert booted(scripted)[:4] == [0, "scan", 3, 1]
    assert (run["verdict"], run["decision"][0]) == ("speculate", "Deploy ngram N=1.")


def test_a_scan_on_an_uneven_cpu_still_spares_boots_and_says_what_it_hides(
    cli, scripted, recipe, truth
):
    truth.speedups = {1: [1.1, 1.0, 1.0], 2: [1.6, 1.5, 1.35], 3: [1.8, 1.65, 1.5]}
    truth.tails, truth.tails_on_a_boot, truth.slow_cpu_in_a_scan = {}, {}, (3, 8)
    run = cli("apply", recipe(), "--json").json
    (note,) = (found for found in run["findings"] if found["code"] == "cpu-speed-changed")

    assert (booted(scripted), run["decision"][0]) == ([0, "scan", 3], "Deploy ngram N=3.")
    assert "at concurrency 8, so" in note["message"]
    assert [result["concurrency"] for result in run["results"] if result["n"] == 2] == [1, 4]
