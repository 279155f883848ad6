"""Watching a deployed server."""

import os

from specctl.analysis.observation import Observation, measured_lengths, observation_of
from specctl.api.runs import load_run
from specctl.common import secrets
from specctl.measure.live import KEY_VARIABLE, metrics_url, readings


def observe(url: str, seconds: float, against: str | None) -> Observation:
    if run := load_run(against) if against else None:
        measured_lengths(run, None)  # A run that cannot serve is refused before the wait.
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        secrets.remember(key)
    return observation_of(list(readings(metrics_url(url), seconds, key)), run)
