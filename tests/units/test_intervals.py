from statistics import variance
from types import SimpleNamespace

import pytest
from numpy import exp, log
from scipy.stats import ttest_ind

from benchmarks.interval_coverage import CASES, POPULATION, rates
from benchmarks.simulation import MAX_TOKENS, boot, sweep, workload
from specctl.experiment.estimate import Estimate
from specctl.experiment.samples import Answer, Samples
from specctl.loads import load_of
from specctl.loads.concurrency import StoppingRule
from specctl.loads.sampling import sampling_error
from tests.scripted.batching import Model


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("runaway_share", [0, 0.03])
def test_default_keys_come_within_3_percent_of_the_truth(concurrency, runaway_share):
    model, texts = Model(runaway_share=runaway_share), POPULATION[:1024]
    plain, drafted = sweep(model, 4, workload(concurrency), texts)
    truth = [model.true_speed(texts, n, concurrency, MAX_TOKENS) for n in (0, 4)]

    assert [plain.tokens_per_s, drafted.tokens_per_s] == pytest.approx(truth, rel=0.03)
    assert drafted.speedup == pytest.approx(truth[1] / truth[0], rel=0.03)
    assert min(plain.occupancy, drafted.occupancy) > 0.99


def test_a_drained_pass_is_far_from_it_and_says_why():
    model, texts = Model(runaway_share=0.03), POPULATION[:64]
    load = workload(16, 64, drain=True, repeats=3, precision=None)
    plain, _ = sweep(model, 4, load, texts)

    assert plain.tokens_per_s < 0.8 * model.true_speed(texts, 0, 16, MAX_TOKENS)
    assert [found.code for found in plain.findings] == ["low-occupancy"]


def test_a_finer_precision_takes_more_prompts_and_the_time_limit_fewer():
    def measured(**keys):
        return sweep(Model(), 4, workload(4, **keys), POPULATION)[1]

    coarse, fine, hurried = measured(precision=0.1), measured(), measured(max_seconds=2)

    assert hurried.measured_prompts < coarse.measured_prompts < fine.measured_prompts / 3
    assert ["imprecise" in str(one.findings) for one in (hurried, fine)] == [True, False]


@pytest.mark.parametrize(("half_width", "notes"), [(0.034, 0), (0.036, 1)])
def test_a_precision_that_rounds_to_the_one_asked_for_is_no_shortfall(half_width, notes):
    load = load_of(workload(4, precision=0.03, survey=64))
    samples = Samples(boot(Model(), 0, workload(4), POPULATION), False, 4)
    ratio = Estimate(1.5, (half_width / 1.96) ** 2)

    assert len([*load.precision_findings(ratio, [samples])]) == notes


@pytest.mark.parametrize("concurrency", [1, 16])
def test_a_candidate_that_has_clearly_lost_is_stopped_short_and_says_so(concurrency):
    def measured(per_draft, **keys):
        model, load = Model(per_draft=per_draft), workload(concurrency, 400, **keys)
        truth = [model.true_speed(POPULATION[:4000], n, concurrency, MAX_TOKENS) for n in (0, 4)]
        return sweep(model, 4, load, POPULATION)[1], truth[1] / truth[0]

    lost, truth = measured(0.01)
    close, in_full = measured(0.004)[0], measured(0.01, every_prompt=True)[0]

    assert lost.speedup_ci[0] < truth < lost.speedup_ci[1] < 0.8 < close.speedup < 1
    assert lost.measured_prompts < 150 < close.measured_prompts
    assert in_full.measured_prompts == 400
    assert ["clear-loss" in str(one.findings) for one in (lost, close, in_full)] == [1, 0, 0]
    assert "imprecise" not in str(lost.findings)


def test_each_concurrency_takes_the_prompts_that_it_needs():
    loads = [workload(concurrency, precision=0.3) for concurrency in (1, 64)]
    alone, busy = (len(boot(Model(), 0, load, POPULATION)[0].tokens) for load in loads)

    assert (alone, 6 * 64 <= busy < 1024) == (32, True)


@pytest.mark.parametrize(("prompts", "is_repeated"), [(40, True), (400, False)])
def test_only_a_short_list_of_prompts_is_gone_over_again(prompts, is_repeated):
    model, load = Model(runaway_share=0.03, acceptance_spread=0.2), workload(4, prompts)
    passes = boot(model, 4, load, POPULATION, baseline=boot(model, 0, load, POPULATION))

    assert (len(passes[0].tokens), len(passes) > 1) == (prompts, is_repeated)


def test_the_interval_covers_the_truth_under_drift_and_equal_settings_tie():
    ((covered, false_winners, reach),) = rates(*CASES["32 prompts, one pass"], experiments=60)

    assert covered >= 0.93
    assert false_winners <= 0.05
    assert reach < 0.22


def test_the_turns_of_a_conversation_count_as_one_draw():
    def one_pass(latencies, length):
        rows = [latency for latency in latencies for _ in range(length)]
        turns = [*range(1, length + 1)] * len(latencies)
        return [
            SimpleNamespace(tokens=[100] * len(rows), latency=rows, turns=turns, tokens_per_s=1)
        ]

    alone, in_turns = (
        sampling_error(one_pass([0.5, 0.9, 0.6, 1.0], length), one_pass([1] * 4, length), 1)
        for length in (1, 40)
    )
    rule = StoppingRule(workload(1, precision=0.9), [], lambda: 0, turns=[*range(1, 21)] * 50)
    answers = [Answer(tokens=100, latency=1)] * 640

    assert in_turns.half_width() == pytest.approx(alone.half_width())
    assert [rule.wants_request(sent, answers[:sent]) for sent in (620, 640)] == [True, False]


def test_the_ratio_of_two_estimates_has_scipy_s_welch_interval():
    ours, theirs = log([30.0, 33.0, 29.0]), log([20.0, 20.5, 19.0])
    expected = exp(ttest_ind(ours, theirs, equal_var=False).confidence_interval())
    a, b = (Estimate(exp(side.mean()), variance(side) / 3, 2) for side in (ours, theirs))

    assert (a / b).interval() == pytest.approx(tuple(expected))
