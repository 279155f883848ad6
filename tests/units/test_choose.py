"""The verdict, the setting to deploy, and the words in which they are given."""

import pytest

from benchmarks.verdicts import rates
from specctl.analysis.choose import Choice, choose
from specctl.analysis.results import assess
from specctl.analysis.tune.varying import schedule_setting
from specctl.common.errors import SpecctlError
from specctl.common.findings import error, warning
from specctl.experiment.evidence import Grades
from specctl.experiment.samples import TokenComparison
from specctl.record.run import listing_of
from specctl.runner.export.measured import setting_to_deploy
from tests.units.results import boot, run_of, sweep


def advised(measurements):
    run = run_of(measurements).run
    return run.verdict, next((result.n for result in run.chosen_results), "nothing")


def unsettled(measurements):
    return [contender.setting.n for contender in choose(run_of(measurements).trials).unsettled]


@pytest.mark.parametrize(
    ("speedups", "rounds", "expected"),
    [
        ({1: 1.3, 2: 1.4}, 1, ("speculate", 2)),
        ({1: 1.49, 2: 1.5, 4: 1.505}, 1, ("speculate", 1)),  # Within 2%, the smaller N is taken.
        ({1: 1.1}, 1, ("undecided", "nothing")),
        ({1: 1.1}, 3, ("speculate", 1)),
        ({1: 1.0}, 1, ("undecided", "nothing")),
        ({1: 1.02}, 3, ("plain", None)),
        ({1: 0.9, 2: 0.7}, 1, ("plain", None)),
        ({1: 1.1, 2: 0.7}, 1, ("undecided", "nothing")),
        ({4: {1: 1.53, 32: 0.47}}, 1, ("plain", None)),
        ({4: {1: 2, 2: 2, 3: 2, 4: 2, 32: 0.59}}, 1, ("plain", None)),
        ({2: {1: 1.5, 32: 1.1}, 7: {1: 3, 32: 0.8}}, 1, ("speculate", 2)),
    ],
)
def test_the_verdict_needs_a_gain_somewhere_and_a_loss_nowhere(speedups, rounds, expected):
    assert advised(sweep(speedups, rounds)) == expected


@pytest.mark.parametrize(("cpu", "is_open"), [(1.2, False), (2, True), (0.5, True)])
def test_a_host_whose_cpu_changed_its_speed_settles_nothing_in_one_round(cpu, is_open):
    """The truth may be 0.88x, where a faster CPU alone gave the candidate 63% more."""
    measurements = sweep({3: 1.44})
    for measured, seconds in zip(measurements, (1e-4, 1e-4 / cpu), strict=True):
        measured.passes[0].cpu_probe = seconds
    result = run_of(measurements).run.results[1]

    assert (result.speedup_ci[0] < 0.88, unsettled(measurements)) == (is_open, [3] * is_open)
    assert ("cpu-speed-changed" in str(result.findings)) == is_open
    assert advised(measurements)[0] == ("undecided" if is_open else "speculate")


def test_the_verdict_says_why_a_faster_setting_is_not_advised():
    lines = run_of(sweep({2: {1: 1.5, 32: 1.4}, 7: {1: 3, 32: 0.7}})).run.decision
    (line,) = (line for line in lines if "not advised" in line)

    assert line.startswith("ngram N=7 is faster at concurrency 1, but") and "concurrency 32" in line
    assert "not advised" not in str(run_of(sweep({2: 1.5, 7: 0.7})).run.decision)


def test_an_undecided_run_also_says_why_a_faster_setting_is_not_named():
    run = run_of(sweep({2: {1: 1.5, 32: 0.9}, 7: {1: 3, 32: 0.7}})).run

    assert run.decision[0].startswith("Undecided: ngram N=2")
    assert "ngram N=7 is faster at concurrency 1, but is not advised" in str(run.decision)


def test_a_gain_that_the_slowest_requests_do_not_share_is_explained():
    measurements = sweep({2: 2}, prompts=20)
    assert "Median latency" not in str(run_of(measurements).run.decision)
    measurements[1].passes[0].latency[:2] = [1.05, 1.05]

    assert "falls from 1,000 to 500 ms" in str(run_of(measurements).run.decision)


def test_a_loss_under_load_stands_in_the_headline_and_a_lighter_load_can_be_exported():
    recorded = run_of(sweep({4: {1: 2, 8: 1.3, 64: 0.7}}))
    text = " ".join(recorded.run.decision)

    assert recorded.run.decision[0] == "Deploy the baseline, without speculation."
    assert "ngram N=4 is slower than the baseline at concurrency 64: 0.70x" in text
    assert "--concurrency 8`" in text and "at temperature 0" in text
    assert "ngram N=4 from concurrency 1, baseline from concurrency 64" in text
    assert setting_to_deploy(recorded, Choice())[0].is_baseline
    assert setting_to_deploy(recorded, Choice(concurrency=8))[0].n == 4


@pytest.mark.parametrize(("slowest", "verdict"), [(1.0, "speculate"), (4.5, "plain")])
def test_a_far_longer_tail_is_a_loss_although_throughput_gains(slowest, verdict):
    measurements = sweep({7: {256: 1.5}}, prompts=1000)
    measurements[1].passes[0].latency[::40] = [slowest] * 25
    run = run_of(measurements).run

    assert run.verdict == verdict
    assert ("p99 latency is 4.50x" in " ".join(run.decision)) == (verdict == "plain")


def with_tails(speedups, tails, rounds=1):
    """`tails` has the p99 latency over the baseline's, by N and concurrency."""
    measurements = sweep(speedups, rounds, prompts=1000)
    for measured in measurements:
        if tail := tails.get((measured.boot.setting.n, measured.outcome.workload.concurrency)):
            measured.passes[0].latency[::40] = [tail] * 25
    return measurements


def test_the_headline_gives_the_longest_tail_and_where_it_begins():
    tails = {(3, 16): 1.3, (3, 64): 1.6, (3, 256): 2.4}
    run = run_of(with_tails({3: {1: 2, 16: 1.5, 64: 1.4, 256: 1.3}}, tails)).run

    assert "slower at concurrency 256: p99 latency is 2.40x" in run.decision[1]
    assert run.decision[1].endswith("It is 1.30x at concurrency 16.")


def test_a_longer_tail_that_only_the_hosts_drift_leaves_open_is_measured_again():
    def measured(rounds):
        measurements = with_tails({2: {1: 2, 64: 1.5}}, {(2, 64): 1.3}, rounds)
        for one in measurements:
            is_slowed = one.boot.setting.n and one.boot.round == 1
            one.passes[0].cpu_probe = 1.7e-4 if is_slowed else 1e-4
        return measurements

    run = run_of(measured(1)).run

    assert (run.verdict, unsettled(measured(1))) == ("undecided", [2])
    assert "seems to make the slowest requests slower at concurrency 64" in str(run.decision)
    assert advised(measured(3)) == ("plain", None)


@pytest.mark.parametrize(
    ("cpu", "tail", "verdict"),
    [(1, 1.32, "plain"), (0.73, 1.32, "undecided"), (0.73, 1.6, "plain"), (1.37, 1.32, "plain")],
)
def test_a_tail_is_no_loss_while_a_slower_cpu_may_be_what_took_it_past_the_margin(
    cpu, tail, verdict
):
    measurements = with_tails({1: {1: 1.4, 64: 1.3}}, {(1, 64): tail})
    slowed(measurements, 1, 64, by=1 / cpu)

    assert advised(measurements)[0] == verdict
    assert unsettled(measurements) == [1] * (verdict == "undecided")


def slowed(measurements, n, concurrency, by=1.7):
    """The host's CPU is slower for that trial, which widens its intervals."""
    for one in measurements:
        is_slowed = (one.boot.setting.n, one.outcome.workload.concurrency) == (n, concurrency)
        one.passes[0].cpu_probe = by * 1e-4 if is_slowed else 1e-4
    return measurements


def test_a_load_with_an_apparent_loss_is_not_offered_as_a_lighter_one():
    measurements = with_tails({3: {1: 2, 64: 1.6, 256: 1.3}}, {(3, 64): 1.35, (3, 256): 2.4})

    assert "at or below concurrency 1," in str(run_of(slowed(measurements, 3, 64)).run.decision)


def test_a_faster_setting_with_an_apparent_loss_is_explained_and_measured_again():
    measurements = with_tails({1: {1: 1.3, 64: 1.3}, 3: {1: 2, 64: 1.8}}, {(3, 64): 1.25})
    lines = run_of(slowed(measurements, 3, 64)).run.decision

    assert (lines[0], unsettled(measurements)) == ("Deploy ngram N=1.", [3])
    assert "but is not advised. ngram N=3 seems to make the slowest requests slower" in str(lines)


def test_a_schedule_avoids_an_n_where_it_seems_to_lose():
    measurements = with_tails({3: {1: 2, 64: 1.1}}, {(3, 64): 1.35})
    setting = schedule_setting(assess(slowed(measurements, 3, 64)))

    assert setting.speculative["num_speculative_tokens_per_batch_size"] == [[1, 8, 3], [9, 64, 0]]


def test_a_tail_that_rests_on_a_few_long_answers_is_no_sign_of_a_loss():
    measurements = sweep({2: 2}, prompts=300)
    measurements[1].passes[0].latency[:4] = [1.5, 2, 3, 4]

    assert advised(measurements) == ("speculate", 2)


def test_a_slow_first_boot_gives_no_winner_and_asks_for_another_round():
    first = [boot(None, 1 / 1.12), boot(4, 0.98)]
    later = [boot(n, speed, number=r) for r in (2, 3) for n, speed in ((None, 1), (4, 0.98))]

    assert (advised(first)[0], unsettled(first)) == ("undecided", [4])
    assert advised([*first, *later])[0] != "speculate"


def test_5_percent_of_drift_seldom_makes_a_winner_of_a_setting_that_gains_nothing():
    found = rates([1], drift=0.05, experiments=40)

    # So few experiments show only a gross error. docs/benchmarks.md has the rates.
    assert found["speculate"] <= 0.1 and found["covered"] >= 0.85 and found["boots"] <= 6


def test_a_possible_loss_is_measured_again_and_a_clear_answer_is_not():
    assert unsettled(sweep({4: {1: 2, 64: 0.92}})) == [4]
    assert advised(sweep({4: {1: 2, 64: 0.92}}, rounds=3)) == ("plain", None)
    assert unsettled(sweep({4: {1: 2, 64: 1.2}})) == unsettled(sweep({4: 0.7})) == []


def test_a_setting_that_seems_to_lose_is_not_advised_for_want_of_further_rounds():
    assert advised(sweep({7: {1: 3, 256: 0.88}})) == ("undecided", "nothing")
    assert advised(sweep({1: {1: 1.5, 256: 1.05}, 7: {1: 3, 256: 0.88}})) == ("speculate", 1)


def test_a_failure_beyond_the_end_of_the_curve_costs_the_others_nothing():
    measurements = sweep({3: {1: 2.5, 64: 1.5}})
    failed = [boot(7, concurrency=concurrency) for concurrency in (1, 64, 256)]
    for measured in failed:
        measured.outcome.ok, measured.outcome.findings = False, [error("boot-failed", "It ended.")]
    measurements[1].outcome.unneeded = [failed[-1].outcome.workload.key]

    assert advised([*measurements, *failed]) == ("speculate", 3)


def test_an_undecided_run_exports_nothing_unless_a_setting_is_chosen():
    recorded = run_of(sweep({4: 1.1}))

    with pytest.raises(SpecctlError, match=r"(?s)may be faster.*load.rounds=3") as refusal:
        setting_to_deploy(recorded, Choice())
    setting, remarks = setting_to_deploy(recorded, Choice(n=4))

    assert (refusal.value.exit_code, setting.n) == (1, 4)
    assert "The run does not advise this setting." in remarks


def test_answers_that_were_not_compared_give_no_advice_to_speculate():
    measurements = sweep({4: 2})
    measurements[1].outcome.against_baseline = TokenComparison(answers=0, differing=0)
    run = run_of(measurements).run

    assert run.verdict == "undecided"
    assert "its answers are not shown to be as good" in run.decision[0]


def test_unproven_answers_are_explained_by_the_open_check_before_those_that_were_cut():
    measurements = sweep({4: 2}, prompts=64)
    for measured in measurements:
        marks = {"finished": [True, False] * 32, "accuracy": [False, None] * 32}
        measured.outcome.against_baseline, measured.outcome.grades = None, Grades(passes=[marks])
    run = run_of(measurements).run

    assert "answers-cut" in str(run.results[1].findings)
    assert f"none on either side. See why with `specctl show {run.id} --answers`" in str(
        run.decision
    )


@pytest.mark.parametrize(("is_valid", "verdict"), [(True, "speculate"), (False, "undecided")])
def test_tool_calls_that_are_invalid_on_both_sides_prove_nothing(is_valid, verdict):
    measurements = sweep({4: 2}, prompts=64)
    for measured in measurements:
        measured.outcome.against_baseline = None
        measured.outcome.grades = Grades(passes=[{"valid_tool_calls": [is_valid] * 64}])

    assert advised(measurements)[0] == verdict
    assert ("--answers" in str(assess(measurements)[1].result.findings)) != is_valid


@pytest.mark.parametrize(
    ("place", "found", "verdict"),
    [
        (1, error("engine-died", "It died."), "plain"),
        (0, error("engine-died", "It died."), "undecided"),
        (1, warning("other-work", "The CPU was busy."), "undecided"),
        (0, warning("other-work", "The CPU was busy."), "undecided"),
    ],
)
def test_a_failed_candidate_is_ruled_out_and_a_disturbed_one_is_not(place, found, verdict):
    measurements = sweep({4: 2})
    measurements[place].outcome.findings.append(found)

    assert advised(measurements)[0] == verdict


def test_every_command_names_the_same_setting():
    recorded = run_of(sweep({1: {1: 1.4, 32: 1.3}, 3: {1: 1.8, 32: 0.7}}))
    listing = listing_of(recorded.run, [])

    assert recorded.run.decision[0] == f"Deploy {listing.best}." == "Deploy ngram N=1."
    assert (listing.least_speedup, listing.speedup) == pytest.approx((1.3, 1.4))
    assert setting_to_deploy(recorded, Choice())[0].n == 1
    assert repr(recorded.run).endswith("finished, speculate ngram N=1>")


@pytest.mark.parametrize(("speedups", "tied"), [((1.3, 1.4), [1]), ((1.2, 1.5), [])])
def test_settings_that_cannot_be_told_apart_are_named(speedups, tied):
    run = run_of(sweep(dict(enumerate(speedups, 1)))).run
    (pick,) = run.recommendations

    assert (pick.n, [run.result(trial).n for trial in pick.tied]) == (2, tied)


@pytest.mark.parametrize(("invocation", "is_tie"), [("", False), ("later", True)])
def test_candidates_beside_different_boots_of_the_baseline_tie_sooner(invocation, is_tie):
    first, second = sweep({1: 1.4}), sweep({2: 1.66})
    for measured in second:
        measured.boot.invocation = invocation
    (pick,) = run_of([*first, *second[not invocation :]]).run.recommendations

    assert bool(pick.tied) == is_tie


@pytest.mark.parametrize(("best", "advice"), [(2, []), (4, ["below 25% at position 3."])])
def test_advice_names_only_positions_that_the_best_n_drafts(best, advice):
    shares = [0.8, 0.5, 0.2, 0.1]
    measured = [boot(n, 2 if n == best else 1.2, shares=shares[:n]) for n in (1, 2, 4, 5)]
    (pick,) = run_of([boot(None), *measured]).run.recommendations

    assert [line.removeprefix("Acceptance falls ") for line in pick.advice] == advice


def test_open_answers_are_not_given_as_a_reason_where_a_loss_decides():
    measurements = sweep({4: {1: 2, 64: 0.5}})
    for one in measurements:
        one.outcome.against_baseline = TokenComparison(answers=0, differing=0)
    run = run_of(measurements).run

    assert run.verdict == "plain"
    assert "answers_unproven" in {reason.kind for reason in run.reasons}
    assert "could not be compared" not in " ".join(run.decision)


@pytest.mark.parametrize(
    ("at_8", "offer"),
    [
        (1.3, "at or below concurrency 8, use `specctl export RUN --concurrency 8`"),
        (
            1.49,
            "at or below concurrency 8, use `specctl export RUN --candidate ngram -n 3",
        ),
        (1.7, "near concurrency 1 or 8, use `specctl export RUN --concurrency C`"),
    ],
)
def test_what_is_offered_up_to_a_load_is_the_best_at_the_lighter_ones_too(at_8, offer):
    speedups = {1: {1: 1.4, 8: at_8, 64: 0.7}, 3: {1: 1.7, 8: 1.5, 64: 0.7}}
    run = run_of(sweep(speedups)).run

    assert offer.replace("RUN", run.id) in " ".join(run.decision)
