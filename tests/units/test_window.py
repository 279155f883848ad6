"""A short timed pass must hold the batch that a deployment's steady state has."""

import json
from array import array
from dataclasses import replace

import pytest

from benchmarks.simulation import (
    SimulatedClient,
    boot,
    default_curve,
    long_run,
    measurement,
    results_of,
    setting,
    trial,
    workload,
)
from specctl.experiment.request import Request
from specctl.experiment.samples import Answer, Samples
from specctl.experiment.slo import Slo
from specctl.loads import load_of
from specctl.loads.base import Context
from specctl.loads.full_cache import requests_that_fit, unfairness
from specctl.loads.window import under_way
from specctl.measure.bodies import Completion
from tests.scripted.batching import Engine, Model

N = 4
PROMPTS = [f"Prompt {number}" for number in range(256)]
LONG_TAILED = Model(length_spread=0.5, runaway_share=0.02, context=4000, per_context_token=1e-7)
AT_16 = workload(16, len(PROMPTS), max_tokens=None, survey=64)


def behind_a_gateway(status):
    """A load and its passes, where a gateway answers /v1/completions with this status."""

    class Gateway(SimulatedClient):
        async def send(self, body, is_enough=None):
            if status and isinstance(body, Completion):
                return Answer(error=f"HTTP {status}", status=status)
            return await super().send(body, is_enough)

    model = replace(LONG_TAILED, context=6000)
    load = AT_16.model_copy(update={"concurrency": 32, "max_seconds": 60})
    survey = boot(model, 0, workload(64, len(PROMPTS), max_tokens=None, survey=64), PROMPTS)[:1]
    passes = trial(lambda loop: Gateway(Engine(model, 0), loop), load, PROMPTS, known=survey)
    return load, passes


def test_rare_long_answers_slow_the_whole_batch_as_in_a_long_run():
    results, _ = default_curve(LONG_TAILED, N, PROMPTS, points=[4, 16, 64])
    young = replace(LONG_TAILED, context=200)

    for (n, concurrency), result in results.items():
        truth = LONG_TAILED.true_speed(PROMPTS, n, concurrency, None)
        assert result.tokens_per_s == pytest.approx(truth, rel=0.05), (n, concurrency)
    assert long_run(LONG_TAILED, N, 16, PROMPTS) == pytest.approx(results[N, 16].tokens_per_s, 0.05)
    assert young.true_speed(PROMPTS, 0, 64, None) > 1.25 * results[0, 64].tokens_per_s


@pytest.mark.parametrize("slots", [1, 5, 256])
def test_the_slots_open_with_as_many_tokens_as_an_average_step_holds(slots):
    survey = boot(LONG_TAILED, 0, AT_16, PROMPTS)[0]
    order = range(len(PROMPTS) - 1, -1, -1)
    starts = under_way(survey, slots, order)
    usual = sum(n * (n - 1) / 2 for n in survey.tokens) / sum(survey.tokens)

    assert sum(len(one.token_ids) for one in starts) / slots == pytest.approx(usual, abs=1)
    assert all(len(s.token_ids) < s.tokens == survey.tokens[order[s.place]] for s in starts)


def test_its_parts_fill_every_slot_once_and_nothing_of_an_answer_is_stored():
    survey, timed = boot(LONG_TAILED, 0, AT_16, PROMPTS)
    spans = Samples([timed], False, 16)

    assert 0 < timed.ttft.count(0) <= 16
    assert spans.tokens == pytest.approx(timed.window.generated, rel=0.02)
    assert timed.seconds < timed.wall_seconds
    assert survey.token_ids
    assert "token_ids" not in json.loads(survey.model_dump_json())


@pytest.mark.parametrize(("status", "is_said"), [(None, False), (404, True)])
def test_behind_a_gateway_that_allows_only_chat_the_light_batch_is_named(status, is_said):
    load, passes = behind_a_gateway(status)
    (result,) = results_of([measurement(setting(0, 0), 0, 1, load, passes)])

    assert passes[1].errors == []
    assert ("short-contexts" in [found.code for found in result.findings]) == is_said


def test_a_failed_request_ends_it():
    assert set(behind_a_gateway(500)[1][1].errors) == {"HTTP 500"}


def test_a_sample_of_long_answers_is_less_certain_in_a_batch():
    model = replace(LONG_TAILED, context=8000, per_context_token=0)
    loads = [AT_16.model_copy(update={"concurrency": slots}) for slots in (1, 64)]
    alone, batched = (
        load_of(load).speed([Samples(boot(model, 0, load, PROMPTS), False, load.concurrency)])
        for load in loads
    )

    assert alone.half_width() < 0.01
    assert batched.half_width() > 0.1


@pytest.mark.parametrize(
    "keys",
    [
        {"median_length": 100, "length_spread": 1, "context": 1000, "kv_tokens": 2500},
        {"length_spread": 0.4, "runaway_share": 0.02, "context": 2000, "kv_tokens": 5000},
    ],
)
def test_an_overfilled_kv_cache_is_timed_with_a_short_queue_and_gives_the_true_speed(keys):
    model = Model(**keys)
    load = workload(128, len(PROMPTS), max_tokens=None, survey=16)
    passes = boot(model, 0, load, PROMPTS)
    samples, truth = [Samples(passes, False, 128)], long_run(model, 0, 128, PROMPTS)
    (projected,) = load_of(load).standing(samples).passes
    low, high = load_of(load).speed(samples).interval()

    assert all(window.slots < 32 for window in passes[1:])
    assert projected.tokens_per_s == pytest.approx(truth, rel=0.07)
    assert low < truth < high
    # By Little's law, and all but a few slots wait for their first token.
    assert sum(projected.latency) == pytest.approx(128 * sum(projected.tokens) / truth, rel=0.07)
    assert sum(projected.ttft) > 0.8 * sum(projected.latency)


def test_a_full_kv_cache_gets_other_windows_while_their_contexts_are_unlike_the_survey_s():
    model = Model(length_spread=0.4, runaway_share=0.02, context=2000, kv_tokens=5000)
    load = workload(24, len(PROMPTS), max_tokens=None, survey=16, max_seconds=60)
    survey, *windows = passes = boot(model, 0, load, PROMPTS)
    low, high = load_of(load).speed([Samples(passes, False, 24)]).interval()

    assert unfairness(survey, windows[:1]) > 0.1
    assert len({tuple(one.tokens) for one in windows}) == len(windows) > 1
    assert low < long_run(model, 0, 24, PROMPTS) < high


@pytest.mark.parametrize(("held", "reported"), [(None, 200), (2500, 1100)])
def test_a_kv_cache_that_holds_more_than_it_reports_is_timed_with_every_slot(held, reported):
    model = Model(kv_tokens=held, median_length=100, length_spread=0.4)
    load = workload(64, len(PROMPTS), max_tokens=None, survey=16)
    passes = trial(
        lambda loop: SimulatedClient(Engine(model, 0), loop),
        load,
        PROMPTS,
        kv_cache_tokens=reported,
    )
    speed = load_of(load).speed([Samples(passes, False, 64)])

    assert bool(passes[1].counters.preemptions) == bool(held)
    assert passes[1].slots < passes[2].slots == 64
    assert speed.value == pytest.approx(long_run(model, 0, 64, PROMPTS), rel=0.05)


def test_an_overfilled_kv_cache_gets_every_slot_under_an_slo():
    load = workload(64, len(PROMPTS), max_tokens=None, survey=16, every_slot=True)

    assert boot(Model(kv_tokens=800, context=300), 0, load, PROMPTS)[1].slots == 64


def test_every_slot_shows_the_limit_that_an_overfilled_kv_cache_misses():
    def is_met(**keys):
        load = workload(64, len(PROMPTS), max_tokens=None, **keys)
        passes = boot(Model(kv_tokens=800, context=300), 0, load, PROMPTS)
        return load_of(load).service([Samples(passes, False, 64)], Slo(tpot_ms=70)).slo_met

    assert is_met(repeats=2, precision=None) is False  # Every request is timed.
    assert is_met(survey=16, every_slot=True) is False


def test_an_overfilled_kv_cache_behind_a_gateway_that_hides_token_ids():
    class Gateway(SimulatedClient):
        async def send(self, body, is_enough=None):
            answer = await super().send(body, is_enough)
            return replace(answer, chunks=0, prompt_ids=array("i"), token_ids=array("i"))

    model = Model(kv_tokens=2000, median_length=100, length_spread=0.4)
    load = workload(32, len(PROMPTS), max_tokens=None, survey=16)
    passes = trial(
        lambda loop: Gateway(Engine(model, N), loop), load, PROMPTS, kv_cache_tokens=2000
    )
    speed = load_of(load).speed([Samples(passes, True, 32)])

    assert passes[1].counters.preemptions
    assert speed.value == pytest.approx(long_run(model, N, 32, PROMPTS), rel=0.05)


def test_requests_hold_a_shared_prefix_in_the_kv_cache_only_once():
    system = {"role": "system", "content": "word " * 800}
    prompts = [Request([system, {"role": "user", "content": text}]) for text in PROMPTS]
    load = workload(32, len(PROMPTS), max_tokens=None, survey=16)

    assert 32 < requests_that_fit(boot(Model(), 0, load, prompts)[0], 4000) < 100


@pytest.mark.parametrize(("in_survey", "in_window", "windows"), [(1, 1, 1), (1, 1.4, 3), (4, 4, 1)])
def test_a_lagging_api_server_gets_more_windows_but_a_stream_interval_does_not(
    in_survey, in_window, windows
):
    survey, timed = boot(LONG_TAILED, 0, AT_16, PROMPTS)
    rule = load_of(AT_16).rule(Context([], lambda: 0))
    rule.passes.append(survey.model_copy(update={"steps_per_chunk": in_survey}))
    while rule.wants_pass():
        rule.passes.append(timed.model_copy(update={"steps_per_chunk": in_window}))

    assert len(rule.passes) == 1 + windows


def test_each_round_times_other_prompts():
    prompts = [Request([{"role": "user", "content": text}]) for text in PROMPTS]
    survey = boot(LONG_TAILED, 0, AT_16, PROMPTS)[0]

    def first_timed(number):
        rule = load_of(AT_16).rule(Context(prompts, lambda: 0, list, (), round=number))
        rule.passes.append(survey)
        longest, *others = (one.messages[0]["content"] for one in rule.next_pass(prompts).prompts)
        assert sorted([longest, *others]) == sorted(PROMPTS)
        return set(others[:32])

    assert not first_timed(1) & first_timed(2)


@pytest.mark.parametrize("concurrency", [1, 16])
def test_long_conversations_get_the_speed_that_timing_every_request_gives(concurrency):
    def turn(number):
        session, turns = divmod(number, 6)
        text = f"Session {session}. " + "word " * 800
        messages = [{"role": "user", "content": f"{text}{at}"} for at in range(turns + 1)]
        return Request(messages, turn=turns + 1)

    model = Model(per_prompt_token=0.00005, per_context_token=1e-7, length_spread=0.4)
    prompts, keys = [*map(turn, range(384))], {"shares_prefixes": True, "every_prompt": True}
    loads = [workload(concurrency, 384, survey=survey, **keys) for survey in (64, None)]
    projected, timed = (
        results_of([measurement(setting(0, 0), 0, 1, load, boot(model, 0, load, prompts))])[0]
        for load in loads
    )

    assert projected.tokens_per_s == pytest.approx(timed.tokens_per_s, rel=0.05)
    assert projected.prefix_cache_hit_rate == pytest.approx(timed.prefix_cache_hit_rate, abs=0.05)
