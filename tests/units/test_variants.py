"""The verdict on variants, from boots in simulated time."""

import random

import pytest

from benchmarks.simulation import boot, measurement, noisy, workload
from specctl.analysis.results import assess
from specctl.analysis.variants import judge_variants, variant_to_deploy
from specctl.common.findings import error, warning
from tests.scripted.batching import Model
from tests.units.results import setting

PROMPTS = [f"Prompt {number}" for number in range(1024)]
LOAD = workload(8, 32, repeats=1, precision=None)


def measured(*speeds, rounds=1, ns=(3, 4), load=LOAD):
    """The measurements of variants that are named 0, 1 and so on."""
    measurements = []
    for number in range(1, rounds + 1):
        for variant, speed in enumerate(speeds):
            plain = ()
            for n in (0, *ns):
                passes = boot(Model(), n, load, PROMPTS, 1 / speed, plain)
                plain, own = plain or passes, setting(n or None, variant=str(variant), is_twin=True)
                measurements.append(measurement(own, 100 * variant + n, number, load, passes))
    return measurements


def verdict_on(measurements, waive=()):
    names = sorted({one.boot.setting.variant for one in measurements})
    return judge_variants(names, assess(measurements, waive))[0]


def verdicts(found):
    return [standing.verdict for standing in found.standings]


def under(measurements, variant, n):
    settings = ((one, one.boot.setting) for one in measurements)
    return next(one for one, setting in settings if (setting.variant, setting.n) == (variant, n))


def test_equal_variants_are_seldom_told_apart():
    chance, quiet = random.Random(0), measured(1, 1)

    def drifted(one):
        passes = [noisy(one.passes[0], chance.lognormvariate(0, 0.04), chance)]
        return measurement(one.boot.setting, int(one.boot.id[6:], 16), 1, LOAD, passes)

    found = [verdict_on([*map(drifted, quiet)]).verdict for _ in range(20)]

    assert found.count("tie") >= 19


def test_the_winner_has_its_true_lead():
    found = verdict_on(measured(1, 1.25, 0.5))
    assert (found.verdict, found.winner, found.chosen) == ("winner", "1", "1")
    assert verdicts(found) == ["slower", "fastest", "slower"]
    assert [one.ratio for one in found.standings] == pytest.approx([0.8, 1, 0.4], rel=0.005)


def test_a_lead_within_the_drift_between_boots_is_a_tie_and_the_first_is_chosen():
    found = verdict_on(measured(0.5, 1, 1.04))
    assert (found.verdict, found.winner, found.chosen) == ("tie", None, "1")
    assert verdicts(found) == ["slower", "tied", "tied"]


def test_variants_are_held_against_each_other_on_the_prompts_that_both_had_time_for():
    boots = measured(3, 1, load=workload(4, max_seconds=6), ns=[4])
    assert len({len(under(boots, name, 4).passes[0].tokens) for name in "01"}) == 2
    assert verdict_on(boots).standings[1].ratio == pytest.approx(1 / 3, rel=0.005)


def test_at_a_rate_the_speed_per_user_decides():
    found = verdict_on(measured(1, 1.5, ns=[4], load=workload(None, 256, rate=3, max_tokens=64)))
    assert (found.winner, found.standings[0].ratio) == ("1", pytest.approx(1 / 1.5, rel=0.02))


def test_boots_that_did_not_take_turns_need_a_larger_lead():
    boots = measured(1, 1.22)
    assert verdict_on(boots).winner == "1"
    for one in boots:
        one.boot.invocation = one.boot.setting.variant
    assert verdict_on(boots).verdict == "tie" and "--fresh" in verdict_on(boots).caveats[0]


def test_a_variant_whose_setting_is_still_to_come_has_not_lost():
    boots = measured(1, 1, ns=[4])
    found = verdict_on([one for one in boots if one is not under(boots, "0", 4)])
    assert (found.verdict, verdicts(found)) == ("inconclusive", ["inconclusive", "fastest"])


def test_a_disturbed_variant_does_not_lose_unless_that_is_waived_and_said():
    boots = measured(1, 2, ns=[4])
    under(boots, "0", 4).outcome.findings.append(warning("other-work", "the CPU was busy"))
    assert verdict_on(boots).verdict == "inconclusive"
    found = verdict_on(boots, waive=["other-work"])
    assert found.winner == "1" and "waived other-work" in found.caveats[0]


def test_a_variant_that_fails_is_not_chosen_and_crowns_no_other():
    boots = measured(2, 1, ns=[4])
    for n in (None, 4):
        outcome = under(boots, "0", n).outcome
        outcome.ok, outcome.findings = False, [error("boot-failed", "it ended")]
    found = verdict_on(boots)
    assert (found.winner, found.chosen, verdicts(found)[0]) == (None, "1", "unusable")


def test_over_several_workloads_the_variant_that_gives_up_least_is_deployed():
    tie, narrow, wide = (verdict_on(measured(*s, ns=[4])) for s in ((1, 1.02), (1.2, 1), (1, 2)))
    assert variant_to_deploy([tie], {"0", "1"}) == "0"
    assert variant_to_deploy([tie, narrow, wide], {"0", "1"}) == "1"
