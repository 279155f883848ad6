"""What is concluded from figures: matching, advice, reproduction, guards."""

from math import log2
from types import SimpleNamespace

import pytest

from benchmarks.servers import workload
from specctl.analysis.across_runs.diff import gate_runs
from specctl.analysis.across_runs.matching import match_trials
from specctl.analysis.across_runs.reproduction import judge_reproduction
from specctl.analysis.pass_guards import pass_guards
from specctl.analysis.quality.fidelity import judge_comparisons
from specctl.analysis.results import assess
from specctl.analysis.tune.varying import batch_ranges, schedule_setting
from specctl.experiment.machine import Readback
from specctl.experiment.samples import (
    Continuation,
    Counters,
    Divergence,
    Pass,
    Samples,
    TokenComparison,
)
from specctl.measure.divergence import logit_spacing
from specctl.methods.schedules import SCHEDULE_KEY
from tests.units.results import boot, run_of, sweep


def test_runs_with_other_methods_are_matched_best_against_best():
    a, b = assess(sweep({2: 1.1, 4: 1.3})), assess(sweep({3: 1.5, 5: 1.2}, method="eagle3"))
    pairs, only_a, only_b = match_trials(a, b)

    assert [(x.setting.n, y.setting.n) for x, y in pairs] == [(None, None), (4, 3)]
    assert [trial.setting.n for trial in (*only_a, *only_b)] == [2, 5]


def test_positions_that_a_schedule_does_not_draft_are_no_fall_off():
    fastest = boot(4, 2, shares=[0.99, 0.96, 0.02, 0.02])
    fastest.boot.setting = fastest.boot.setting.derive(SCHEDULE_KEY, [[1, 2, 4], [3, 8, 2]])
    (pick,) = run_of([boot(None), fastest]).run.recommendations

    assert (pick.n, pick.advice) == (4, [])


@pytest.mark.parametrize(("replicas", "is_offered"), [(1, True), (2, False)])
def test_no_schedule_is_offered_under_data_parallelism(replicas, is_offered):
    speedups = {2: {1: 1.5, 8: 1.5}, 4: {1: 2, 8: 1.2}}
    trials = assess(sweep(speedups, serve={"data_parallel_size": replicas}))

    assert (schedule_setting(trials) is not None) == is_offered


@pytest.mark.parametrize(
    ("speedup", "prompts", "verdict"),
    [
        (2.1, 8, "reproduced"),
        (1.2, 8, "differs"),
        (1.68, 8, "inconclusive"),
        (2, 1, "inconclusive"),
    ],
)
def test_a_speedup_is_reproduced_within_its_margin(speedup, prompts, verdict):
    original, again = (run_of(sweep({4: ratio}, prompts=prompts)) for ratio in (2, speedup))

    assert judge_reproduction(original, again).speedup.verdict == verdict


@pytest.mark.parametrize(("speedup", "found"), [(3.1, ["unexplained-speedup"]), (2.9, [])])
def test_a_speedup_above_the_acceptance_length_is_questioned(speedup, found):
    _, trial = assess(sweep({2: speedup}))

    assert [finding.code for finding in trial.result.findings] == found


@pytest.mark.parametrize(("hits", "is_lost"), [(90, False), (50, True)])
def test_speculation_that_spoils_the_prefix_cache_is_named_and_fails_the_gate(hits, is_lost):
    def with_hits(share):
        measurements = sweep({2: 2}, rounds=3)
        for measured in measurements:
            counters = measured.passes[0].counters
            counters.cache_queries = 100
            counters.cache_hits = share if measured.boot.setting.n else 95
        return run_of(measurements)

    after = with_hits(hits)

    assert ("cache-hits-lost" in str(after.run.results[1].findings)) == is_lost
    assert (gate_runs(with_hits(95), after).verdict == "regressed") == is_lost


def found_in(second_pass, argv=("vllm", "serve"), serve=None):
    lists = {"tokens": [16], "ttft": [0.1], "latency": [1.0], "answer_hashes": ["a"]}
    counters = Counters(requests=1, generated=16, cache_queries=100, cache_hits=0)
    clean = Pass(seconds=1, client_cpu_seconds=0.1, counters=counters, **lists)
    measured = SimpleNamespace(
        passes=(passes := [clean, clean.model_copy(update=second_pass)]),
        samples=Samples(passes, False, 1),
        boot=SimpleNamespace(beside=[], argv=argv, setting=SimpleNamespace(serve=serve or {})),
        outcome=SimpleNamespace(workload=workload(1, 16, 1)),
    )
    return [found.code for found in pass_guards(measured)]


@pytest.mark.parametrize(
    ("second_pass", "code"),
    [
        ({}, None),
        ({"steps_per_chunk": 1.02}, None),
        ({"steps_per_chunk": 1.2}, "api-server-saturated"),
        ({"steps_per_chunk": 1.2, "client_cpu_seconds": 0.9}, "client-saturated"),
        ({"client_cpu_seconds": 0.9}, "client-saturated"),
        ({"counters": Counters(cache_queries=100, cache_hits=86)}, "cache-hits"),
        ({"counters": Counters(preemptions=3)}, "preempted"),
        ({"counters": Counters(running=1)}, "foreign-traffic"),
        ({"counters": Counters(generated=500)}, "foreign-traffic"),
        ({"counters": Counters(requests=3, generated=48), "unmeasured_requests": 2}, None),
        ({"window": Counters(generated=-5)}, "counter-reset"),
        ({"starved_share": 0.1}, None),
        ({"starved_share": 0.5}, "other-work"),
        ({"other_gpu_percent": 60}, "other-work"),
    ],
)
def test_what_disturbs_a_pass_is_found(second_pass, code):
    assert found_in(second_pass) == ([code] if code else [])


@pytest.mark.parametrize("server", [{"serve": {"stream_interval": 4}}, {"argv": []}])
def test_steps_that_may_be_merged_on_purpose_are_no_lag(server):
    assert found_in({"steps_per_chunk": 4}, **server) == []


def test_a_schedule_covers_every_batch_size_from_one():
    assert batch_ranges({1: 7, 8: 7, 32: 3, 128: 0}) == [[1, 16, 7], [17, 64, 3], [65, 128, 0]]


@pytest.mark.parametrize(
    ("largest_logit", "gap", "verdict"),
    [
        (20, 0.5, "ties"),
        (20, 3, "mismatch"),
        (50, 1, "ties"),
        (50, 1.0000000298023224, "ties"),
        (50, 3, "mismatch"),
        (100, 2, "ties"),
        (900, 8, "mismatch"),
    ],
)
def test_the_margin_grows_with_the_spacing_of_bfloat16_logits(largest_logit, gap, verdict):
    step = 2.0 ** (int(log2(largest_logit)) - 7)
    spacing = logit_spacing([-0.31 - step * steps for steps in (0, 1, 4, 6, 11, 12)])
    found = Divergence(prompt=1, position=0, gap=gap, spacing=spacing)
    ours = [TokenComparison(answers=9, differing=1, divergences=[found])]

    assert judge_comparisons(ours, [], Readback(dtype="bfloat16"), True).verdict == verdict


@pytest.mark.parametrize(
    ("answers", "gap", "is_batched", "verdict"),
    [
        (1024, 0.75, True, "ties"),
        (100, 0.75, True, "inconclusive"),
        (1024, 5, True, "mismatch"),
        (1024, 0.75, False, "mismatch"),
    ],
)
def test_a_few_of_many_gaps_may_exceed_the_margin_a_little(answers, gap, is_batched, verdict):
    found = [Divergence(prompt=1, position=0, gap=one) for one in [gap] * 3 + [0.25] * 79]
    ours = [TokenComparison(answers=answers, differing=82, divergences=found)]

    assert judge_comparisons(ours, [], Readback(dtype="bfloat16"), is_batched).verdict == verdict


@pytest.mark.parametrize(("prompt_tokens", "is_named"), [(100, False), (4000, True)])
def test_one_block_of_a_short_prompt_is_no_loss_of_cache_hits(prompt_tokens, is_named):
    measurements = sweep({2: 2})
    for measured, hits in zip(measurements, (15, 0), strict=True):
        (timed,) = measured.passes
        timed.counters.cache_queries, timed.counters.cache_hits = 100, hits
        timed.prompt_tokens = [prompt_tokens] * len(timed.tokens)

    assert ("cache-hits-lost" in str(run_of(measurements).run.results[1].findings)) == is_named


@pytest.mark.parametrize(("gaps", "verdict"), [([0.25], "ties"), ([9, 7, 5], "mismatch")])
def test_a_near_tie_does_not_excuse_an_answer_that_is_stuck_on_one_token(gaps, verdict):
    first = [Divergence(prompt=prompt, position=5, gap=0.125) for prompt in range(1, 9)]
    rest = [Continuation(prompt=one.prompt, tokens=200, gaps=gaps) for one in first]
    ours = [TokenComparison(answers=8, differing=8, divergences=first, continuations=rest)]

    assert judge_comparisons(ours, [], Readback(dtype="bfloat16"), True).verdict == verdict


@pytest.mark.parametrize(
    ("logits", "spacing"),
    [
        ((41, 40.25, 21.125, 20.5, 19.875), 0.25),  # The far ones are of a smaller power of two.
        ((21, 20.25, 19.125, 18.5, 17), 0.125),
        ((21, 19, 5.03125, 4.5, 4), 0.0625),  # One round gap is no proof of a coarse grid.
        ((21, 20.3141, 19.2718, 18.1, 17), None),
    ],
)
def test_the_spacing_is_that_of_the_largest_logits(logits, spacing):
    assert logit_spacing([logit - 41.37 for logit in logits]) == spacing
