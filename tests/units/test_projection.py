"""Giving a survey's requests the times of a short timed pass."""

import pytest

from specctl.experiment.samples import Counters, Pass
from specctl.loads.projection import Projection

STEP = 0.01


def answers(lengths, late=0):
    """One token a step. The first answer ends `late` seconds later than that."""
    latency = [STEP * length + late * (not at) for at, length in enumerate(lengths)]
    return Pass(
        seconds=sum(latency),
        client_cpu_seconds=0,
        counters=Counters(),
        tokens=lengths,
        chunks=lengths,
        prompt_tokens=[10] * len(lengths),
        ttft=[STEP] * len(lengths),
        latency=latency,
        answer_hashes=[""] * len(lengths),
    )


def test_one_stall_in_a_short_answer_does_not_slow_every_step_of_a_long_one():
    timed, survey = answers([2, *[100] * 9], late=0.2), answers([500] * 90 + [2] * 10)
    projected = Projection.of([timed], 1).onto(survey)

    assert projected.latency[:90] == pytest.approx([500 * STEP] * 90, rel=0.03)
    assert max(projected.latency[90:]) == pytest.approx(2 * STEP + 0.2, rel=0.05)
