"""The default load against servers whose true speed is known, in simulated time."""

import json

import pytest

from benchmarks.simulation import (
    boot,
    curve_boots,
    default_curve,
    measurement,
    results_of,
    setting,
    workload,
)
from specctl.analysis.across_runs.gate import gate_checks
from specctl.analysis.results import assess
from specctl.experiment.request import Request
from specctl.experiment.slo import Slo
from specctl.loads import runaways
from specctl.measure.bodies import Bodies
from specctl.recipe.load import Cost
from tests.scripted.batching import Model
from tests.units.results import run_of

N = 4
PROMPTS = [f"Prompt {number}" for number in range(512)]
SYSTEM = {"role": "system", "content": "You are a careful agent. " * 960}  # 6,000 tokens


def assert_true(results, model, prompts, temperature=0):
    for (n, concurrency), result in results.items():
        truth = model.true_speed(prompts, n, concurrency, None, temperature)
        assert result.tokens_per_s == pytest.approx(truth, rel=0.05), (n, concurrency)


def result_of(model, load, prompts, **keys):
    passes = boot(model, 0, load, prompts)
    return results_of([measurement(setting(0, 0), 0, 1, load, passes)], **keys)[0]


def test_a_draft_that_wins_alone_and_loses_under_load_is_seen_to_lose():
    model = Model(per_token=0.0006)
    results, _ = default_curve(model, N, PROMPTS[:256])

    assert_true(results, model, PROMPTS[:256])
    assert [results[N, c].speedup_verdict for c in (1, 64)] == ["faster", "slower"]
    assert results[N, 64].itl_ms.p50 > 3 * results[0, 64].itl_ms.p50


def test_an_engine_that_is_slower_only_under_load_fails_the_gate():
    engines, prompts = (Model(), Model(step=0.0074, per_token=0.00018)), PROMPTS[:64]
    old, new = (curve_boots(model, N, prompts, points=[1, 64])[0] for model in engines)
    for measured in new:
        measured.boot.id += "new"
    checks = gate_checks(assess(old), assess(new))
    alone, loaded = [check for check in checks if check.aspect == "throughput"][2:]
    before, after = (model.true_speed(prompts, N, 64, None) for model in engines)

    assert (abs(alone.change) < 0.01, loaded.verdict) == (True, "regressed")
    assert 1 + loaded.change == pytest.approx(after / before, rel=0.05)
    assert after / before < 0.5


def test_every_point_is_true_with_costly_prompts_of_any_length_and_is_cheap():
    model = Model(per_prompt_token=0.00004, per_context_token=0.0000002)
    prompts = [f"{number} " + "word " * (1 + number % 37) ** 2 for number in range(400)]
    results, seconds = default_curve(model, N, prompts)
    timed_whole = [boot(model, 0, workload(c, 400), prompts) for c in (1, 16, 64)]

    assert_true(results, model, prompts)
    assert seconds[0] < sum(one.wall_seconds for passes in timed_whole for one in passes)


@pytest.mark.parametrize(
    ("model", "slo", "last"),
    [
        (Model(per_token=0.01), None, 16),
        (Model(), Slo(tpot_ms=9.3), 16),
        (Model(per_token=0.01), Slo(tpot_ms=1), 16),  # A draft might meet what the baseline cannot.
    ],
)
def test_the_curve_ends_at_saturation_or_where_the_limits_break(model, slo, last):
    results, _ = default_curve(model, N, PROMPTS[:64], slo=slo)

    assert max(concurrency for _, concurrency in results) == last


@pytest.mark.parametrize(
    ("keys", "passes"),
    [({}, 1), ({"runaway_share": 0.03}, 2), ({"length_spread": 0, "acceptance": 1.5}, 2)],
)
def test_the_survey_times_its_own_concurrency_unless_answers_are_long_or_all_alike(keys, passes):
    model = Model(**{"median_length": 60, "length_spread": 0.5, "context": 1500} | keys)
    measurements, _ = curve_boots(model, N, PROMPTS, points=[64])
    results = {(one.n or 0, 64): one for one in results_of(measurements)}

    assert [len(one.passes) for one in measurements] == [passes, passes]
    assert_true(results, model, PROMPTS)


def test_a_sampled_survey_is_not_timed_since_it_has_seeds():
    load = workload(64, survey=64, temperature=1)

    assert len(boot(Model(length_spread=0.5), 0, load, PROMPTS)) == 2


def test_a_disturbed_survey_is_not_timed():
    model, load = Model(length_spread=0.5), workload(64, survey=64)
    (survey,) = boot(model, 0, load, PROMPTS)
    survey.compiled = ["a_kernel"]

    assert len(boot(model, 0, load, PROMPTS, known=[survey])) == 2


@pytest.mark.parametrize(
    ("keys", "is_shorter"),
    [
        ({}, True),
        ({"max_tokens": 512}, False),
        ({"temperature": 1}, False),
        ({"precision": 0.01}, False),
    ],
)
def test_a_survey_ends_once_it_is_precise_and_no_rare_answer_can_be_long(keys, is_shorter):
    model, prompts = (
        Model(median_length=10, length_spread=0.3),
        [*PROMPTS, *map(str.upper, PROMPTS)],
    )
    load = workload(64, **{"survey": 64, "max_tokens": 16} | keys)
    survey, *windows = boot(model, 0, load, prompts)

    assert len(windows) == (1 if load.temperature else 0)
    assert (400 < len(survey.tokens) < 600) if is_shorter else len(survey.tokens) == 1024


def test_rare_long_answers_that_draft_badly_count_at_concurrency_1():
    model = Model(per_draft=0.001, runaway_share=0.03, runaway_acceptance=0.01, context=2500)
    usual = [text for text in PROMPTS if model.true_speed([text], N, 1, None) > 90][:45]
    prompts = [*usual, *PROMPTS[100:]]
    results, _ = default_curve(model, N, prompts, points=[1])

    assert_true(results, model, prompts)
    assert model.true_speed(usual, N, 1, None) > 1.5 * results[0, 1].tokens_per_s
    assert results[N, 1].speedup < 1


def test_answers_run_on_after_acceptance_has_faded():
    model = Model(per_draft=0.001, median_length=4000, length_spread=0, fades_after=1100)
    results, _ = default_curve(model, N, PROMPTS[:4], points=[1])

    assert_true(results, model, PROMPTS[:4])
    assert model.true_speed(PROMPTS[:4], N, 1, 1024) > 1.5 * results[0, 1].tokens_per_s
    assert (results[N, 1].speedup < 0.9, results[N, 1].cut_share) == (True, 0)


def test_the_speedup_is_that_at_the_temperature_in_use():
    model = Model(per_draft=0.001, hot_acceptance=0.2)
    results, _ = default_curve(model, N, PROMPTS[:128], points=[1], temperature=0.7)

    assert_true(results, model, PROMPTS[:128], 0.7)
    assert results[N, 1].speedup < 0.9


def test_runaways_are_cut_short_and_give_no_gpu_count(monkeypatch):
    monkeypatch.setattr(runaways, "SHORTEST_RUNAWAY", 100)
    model = Model(step=0.05, median_length=10, length_spread=0.1, runaway_share=0.03, context=999)
    keys = {"rate": "max", "slo": Slo(tpot_ms=60), "max_seconds": 20, "precision": 0.1}
    cut, limited = (
        result_of(model, workload(None, **keys, max_tokens=n), PROMPTS, cost=Cost(requests_per_s=9))
        for n in (None, 100)
    )

    assert 0 < cut.cut_share < 0.1
    assert (cut.gpus_needed, bool(cut.max_rate), bool(limited.gpus_needed)) == (None, True, True)
    assert "runaway-answers" in [found.code for found in cut.findings]


@pytest.mark.parametrize(("acceptance", "verdict"), [(0.01, "undecided"), (0.9, "speculate")])
def test_runaways_that_would_undo_the_gain_leave_it_undecided(monkeypatch, acceptance, verdict):
    monkeypatch.setattr(runaways, "SHORTEST_RUNAWAY", 200)
    lengths = {"median_length": 30, "length_spread": 0.2, "context": 50_000}
    model = Model(**lengths, acceptance=0.8, runaway_share=0.01, runaway_acceptance=acceptance)
    run = run_of(curve_boots(model, N, PROMPTS, points=[1])[0]).run
    plain, drafted = (model.true_speed(PROMPTS, n, 1, None) for n in (0, N))

    assert run.results[-1].speedup > 1.5
    assert (drafted > plain) == (verdict == "speculate")
    assert run.verdict == verdict
    assert ("slower on those that do not end" in run.decision[0]) == (verdict == "undecided")


@pytest.mark.parametrize(("prefill", "is_said"), [(0, True), (0.5, False)])
def test_a_curve_that_ends_before_saturation_says_so(prefill, is_said):
    model = Model(per_token=0, per_draft=0, prefill=prefill, length_spread=0.1, acceptance=0.9)
    run = run_of(curve_boots(model, N, PROMPTS[:64], points=[1, 4, 16])[0]).run

    assert run.verdict == "speculate"
    assert ("not yet saturated at concurrency 16" in str(run.decision)) == is_said


def test_answers_that_are_all_long_are_no_runaways(monkeypatch):
    monkeypatch.setattr(runaways, "SHORTEST_RUNAWAY", 50)
    results, _ = default_curve(Model(median_length=200, length_spread=0.3), N, PROMPTS[:64], [4])

    assert [result.cut_share for result in results.values()] == [0, 0]


def asking(text, turn=None, before=()):
    return Request([SYSTEM, *before, {"role": "user", "content": text}], turn=turn)


def conversation(number):
    first = asking(f"{number}: first question", 1)
    reply = {"role": "assistant", "content": "An answer."}
    return [first, asking(f"{number}: and then?", 2, [*first.messages[1:], reply])]


@pytest.mark.parametrize(
    "prompts",
    [
        [asking(f"Question {number}") for number in range(12)],
        [turn for number in range(20) for turn in conversation(number)],
    ],
    ids=["12 rows", "conversations"],
)
def test_a_system_prompt_is_shared_across_conversations_and_laps(prompts):
    load = workload(None, len(prompts), rate=10, slo=Slo(ttft_ms=50), max_seconds=10)
    load.shares_prefixes = True
    result = result_of(Model(per_prompt_token=0.00005), load, prompts)  # Uncached, it takes 0.3 s.

    assert (result.slo_met, result.prefix_cache_hit_rate > 0.99) == (True, True)
    assert result.ttft_ms.p95 < 30


@pytest.mark.parametrize("shared", ["", "The same instructions. " * 100])
def test_no_request_finds_its_own_earlier_copy(shared):
    prompts = [shared + f"Document {number}. " * 200 for number in range(12)]
    result = result_of(Model(), workload(None, 12, rate=10, max_seconds=10), prompts)

    assert result.output_tokens and result.measured_prompts > 3 * 12
    assert result.prefix_cache_hit_rate == pytest.approx(len(shared) / len(prompts[0]), abs=0.06)


def test_the_first_lap_is_sent_as_it_is_and_passes_share_nothing():
    prompts = [asking(f"Question {number}") for number in range(3)]
    first, second = (Bodies(workload(1), prompts, number) for number in (1, 2))
    sent, again, later = map(json.loads, (first(0), first(3), second(0)))

    assert sent["messages"] == later["messages"] == prompts[0].messages
    assert again["messages"] == asking("(1) Question 0").messages
    assert sent["cache_salt"] == again["cache_salt"] != later["cache_salt"]
