import pytest
from numpy import exp, log
from scipy.stats import ttest_ind

from benchmarks.interval_coverage import CASES, coverage
from specctl.analysis.stats import independent_spread, paired_spread


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_interval_covers_the_truth_and_is_not_needlessly_wide(case):
    assert 0.93 <= coverage(*case) <= 0.98


def test_one_boot_does_not_cover_drift_between_boots():
    assert coverage(rounds=1, repeats=3, within=0.05, between=0.10) < 0.8


def test_the_interval_is_scipy_s_welch_interval():
    ours, theirs = [30.0, 33.0, 29.0], [20.0, 20.5, 19.0]
    expected = exp(ttest_ind(log(ours), log(theirs), equal_var=False).confidence_interval())
    ratio = exp(log(ours).mean() - log(theirs).mean())

    assert independent_spread([ours], [theirs]).around(ratio) == pytest.approx(tuple(expected))


def test_one_sample_gives_no_interval():
    assert paired_spread([[30.0]], [[20.0]]) is None
    assert independent_spread([[30.0, 31.0]], [[20.0]]) is None
