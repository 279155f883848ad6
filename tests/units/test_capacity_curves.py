import numpy as np
import pytest

from specctl.analysis.capacity import Probe, capacity_of
from specctl.experiment.samples import Counters, Pass


def probe(rate, missed, allowed, requests=1000):
    times = [0.1] * requests
    timed = Pass(
        seconds=requests / rate,
        client_cpu_seconds=0,
        counters=Counters(),
        tokens=[8] * requests,
        ttft=times,
        latency=times,
        answer_hashes=[],
        errors=[],
    )
    return Probe(timed, rate, rate, False, np.full(requests, missed), allowed)


@pytest.mark.parametrize("percentile", [50, 60, 75, 80, 85, 88, 90, 95, 99, 99.9])
def test_every_percentile_gives_a_rate_between_one_that_met_and_one_that_missed(percentile):
    allowed = 1 - percentile / 100
    found = capacity_of([probe(10, False, allowed), probe(14, True, allowed)])

    assert 9 < found.rate < 14
    assert 9 < found.crossing < 15
    assert 0 < found.error.reach < 1
