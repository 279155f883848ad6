"""What is concluded from figures: diff verdicts, advice, reproduction, guards."""

from types import SimpleNamespace

import pytest

from specctl.analysis.advice import recommend
from specctl.analysis.diff import diff_runs, match_trials
from specctl.analysis.guards import load_guards, speed_guards
from specctl.analysis.reproduction import judge_reproduction
from specctl.analysis.tuning import batch_ranges, schedule_setting, scheduled
from specctl.experiment.samples import Counters, Pass
from specctl.record.model import LatencyLimits
from tests.units.results import LOCK, result, run

STEADY = [[100, 101, 99]]
THREE_BOOTS = [[100], [100.5], [99.5]]


def scaled(samples, factor):
    return [[value * factor for value in boot] for boot in samples]


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        (STEADY, scaled(STEADY, 1.2), "faster"),
        (STEADY, scaled(STEADY, 0.8), "slower"),
        (STEADY, scaled(STEADY, 1.01), "same"),
        (STEADY, scaled(STEADY, 0.94), "inconclusive"),  # One boot may drift that far.
        (THREE_BOOTS, scaled(THREE_BOOTS, 0.95), "slower"),
        (STEADY, [[60, 140, 100]], "inconclusive"),
        ([[100]], [[50]], "inconclusive"),
    ],
)
def test_diff_verdicts(a, b, verdict):
    assert diff_runs(run(result(a)), run(result(b)), LOCK, LOCK).results[0].verdict == verdict


def test_the_gate_fails_beyond_its_percentage_and_on_a_new_failure():
    slower = diff_runs(run(result(STEADY)), run(result(scaled(STEADY, 0.8))), LOCK, LOCK)
    broken = diff_runs(run(result(STEADY)), run(result(STEADY, status="failed")), LOCK, LOCK)

    assert slower.regressions(25) == []
    assert slower.regressions(10) == ["ngram N=2 on edits, concurrency 1 is 20.0% slower"]
    assert "now fails" in broken.regressions(99)[0]


def test_runs_with_other_methods_are_matched_best_against_best():
    a = [result(STEADY, None), result([[110]], 2), result([[130]], 4)]
    b = [result(STEADY, None), result([[150]], 3, "eagle3"), result([[120]], 5, "eagle3")]
    pairs, only_a, only_b = match_trials(a, b)

    assert [(x.n, y.n) for x, y in pairs] == [(None, None), (4, 3)]
    assert [r.n for r in (*only_a, *only_b)] == [2, 5]


def test_a_tie_goes_to_the_smaller_n_and_advice_names_the_fall_off():
    curve = [0.8, 0.5, 0.2, 0.1]
    results = [result(STEADY, None)]
    results += [
        result(STEADY, n, speedup=s, per_position=curve[:n])
        for n, s in ((1, 1.2), (2, 1.5), (4, 1.505))
    ]
    (pick,) = recommend(results, LatencyLimits(), {"ngram": [1, 2, 4]})

    assert (pick.n, pick.advice) == (2, ["Acceptance falls below 25% at position 3."])


def test_positions_that_a_schedule_does_not_draft_are_no_fall_off():
    fastest = result(STEADY, 4, speedup=2, per_position=[0.99, 0.96, 0.02, 0.02])
    fastest.setting = scheduled(fastest.setting, [[1, 2, 4], [3, 8, 2]])
    (pick,) = recommend([result(STEADY, None), fastest], LatencyLimits(), {"ngram": [4]})

    assert (pick.n, pick.advice) == (4, [])


@pytest.mark.parametrize(("replicas", "is_offered"), [(1, True), (2, False)])
def test_no_schedule_is_offered_under_data_parallelism(replicas, is_offered):
    speedups = {(1, 2): 1.5, (1, 4): 2, (8, 2): 1.5, (8, 4): 1.2}
    results = [result(STEADY, None, concurrency=concurrency) for concurrency in (1, 8)]
    results += [result(STEADY, n, concurrency=c, speedup=s) for (c, n), s in speedups.items()]
    for one in results:
        one.setting.serve = {"data_parallel_size": replicas}

    assert (schedule_setting(results, LatencyLimits()) is not None) == is_offered


@pytest.mark.parametrize(
    ("best", "other", "is_close"),
    [
        ((1.2, 1.5), (0.8, 1.6), True),
        ((1.1, 1.6), (1.1, 1.2), True),
        ((1.2, 1.5), (1.1, 1.2), False),
    ],
)
def test_a_rival_is_named_if_either_interval_reaches_the_other(best, other, is_close):
    results = [
        result(STEADY, None),
        result(STEADY, 2, speedup=1.35, speedup_ci=best),
        result(STEADY, 4, speedup=1.14, speedup_ci=other),
    ]
    (pick,) = recommend(results, LatencyLimits(), {})

    assert pick.advice == (["ngram N=4 is within the noise of it."] if is_close else [])


@pytest.mark.parametrize(
    ("speedup", "interval", "verdict"),
    [
        (2.1, (2.0, 2.2), "reproduced"),
        (1.2, (1.1, 1.3), "differs"),
        (1.5, (0.9, 2.5), "inconclusive"),
        (2.0, None, "inconclusive"),
    ],
)
def test_a_speedup_is_reproduced_within_its_margin(speedup, interval, verdict):
    original = run(result(STEADY, speedup=2.0, speedup_ci=(1.9, 2.1)))
    again = run(result(STEADY, speedup=speedup, speedup_ci=interval))

    assert judge_reproduction(original, again, (LOCK, LOCK), []).speedup.verdict == verdict


def test_a_loss_under_load_names_where_it_still_won():
    results = [
        result(STEADY, concurrency=concurrency, speedup=speedup, speedup_verdict=verdict)
        for concurrency, speedup, verdict in (
            (1, 2, "faster"),
            (8, 1.2, "faster"),
            (64, 0.7, "slower"),
        )
    ]
    speed_guards(results)

    assert [[f.message for f in r.findings] for r in results] == [
        [],
        [],
        ["it wins at concurrency 8 and loses at 64"],
    ]


@pytest.mark.parametrize(("speedup", "found"), [(3.22, ["unexplained-speedup"]), (3.0, [])])
def test_a_speedup_above_the_accepted_length_is_questioned(speedup, found):
    trial = result(STEADY, speedup=speedup, speedup_verdict="faster", mean_accepted_length=2.95)
    speed_guards([trial])

    assert [finding.code for finding in trial.findings] == found


@pytest.mark.parametrize(
    ("second_pass", "code"),
    [
        ({}, None),
        ({"client_cpu_seconds": 0.9}, "client-saturated"),
        ({"counters": Counters(cache_queries=100, cache_hits=86)}, "cache-hits"),
        ({"counters": Counters(preemptions=3)}, "preempted"),
        ({"counters": Counters(running=1)}, "foreign-traffic"),
        ({"counters": Counters(generated=500)}, "foreign-traffic"),
    ],
)
def test_what_disturbs_a_pass_is_found(second_pass, code):
    lists = {"tokens": [16], "ttft": [0.1], "latency": [1.0], "answer_hashes": ["a"]}
    counters = Counters(requests=1, generated=16, cache_queries=100, cache_hits=0)
    clean = Pass(seconds=1, client_cpu_seconds=0.1, counters=counters, **lists)
    measured = SimpleNamespace(
        passes=[clean, clean.model_copy(update=second_pass)], boot=SimpleNamespace(beside=[])
    )

    assert [found.code for found in load_guards(measured)] == ([code] if code else [])


def test_a_schedule_covers_every_batch_size_from_one():
    assert batch_ranges({1: 7, 8: 7, 32: 3, 128: 0}) == [[1, 16, 7], [17, 64, 3], [65, 128, 0]]
