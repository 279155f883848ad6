"""What a live server's counters say, and whether it still gets a run's acceptance."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean
from typing import Literal

from specctl.common.errors import InputError
from specctl.common.findings import Finding, error, note, warning
from specctl.common.model import Model
from specctl.experiment.samples import Counters, Reading
from specctl.record.run import Run

_SAME_WITHIN, _ENOUGH_DRAFTS = 0.1, 200


class Against(Model):
    run: str
    setting: str
    accepted_lengths: tuple[float, float]  # the least and the most over the run's workloads
    verdict: Literal["same", "higher", "lower", "inconclusive"]


class Observation(Model):
    seconds: float
    tokens_per_s: float | None
    requests_per_s: float | None
    mean_accepted_length: float | None
    acceptance_rate: float | None
    per_position: list[float] | None
    running: float | None  # the mean over the readings
    waiting: float | None
    findings: list[Finding]
    against: Against | None = None


def observation_of(readings: Sequence[Reading], run: Run | None = None) -> Observation:
    """After a restart, only the readings since then count."""
    restarts = [at for at, pair in enumerate(pairwise(readings), 1) if _has_restarted(*pair)]
    kept = readings[restarts[-1] :] if restarts else readings
    seconds = kept[-1].at - kept[0].at
    is_whole = seconds > 0 and len(restarts) <= 1
    grown = kept[-1].counters.since(kept[0].counters) if is_whole else Counters()

    def mean(gauges: Sequence[int | None]) -> float | None:
        return None if None in gauges else fmean(gauge or 0 for gauge in gauges)

    seen = Observation(
        seconds=seconds,
        tokens_per_s=None if grown.generated is None else grown.generated / seconds,
        requests_per_s=None if grown.requests is None else grown.requests / seconds,
        mean_accepted_length=grown.mean_accepted_length,
        acceptance_rate=grown.acceptance_rate,
        per_position=grown.shares_by_position,
        running=mean([one.counters.running for one in kept]),
        waiting=mean([one.counters.waiting for one in kept]),
        findings=[*_restart_findings(len(restarts), seconds), *(_gaps(grown) if is_whole else ())],
    )
    if run:
        seen.against = _against(run, grown)
        seen.findings += _verdict_findings(seen.against, grown)
    return seen


def measured_lengths(run: Run, n: int | None) -> tuple[str, tuple[float, float]]:
    """The run's setting with that N, the advised one first, and its accepted lengths."""
    advised = {pick.trial for pick in run.recommendations}
    results = [one for one in run.results if one.status == "ok" and one.mean_accepted_length]
    matching = [one for one in results if n in (None, one.n)]
    if not matching:
        there = ", ".join(dict.fromkeys(one.label for one in results))
        message = f"Run {run.id} measured {there or 'no acceptance length'}"
        message += f", but the server has N={n}." if n else "."
        raise InputError(message, "Name a run of the setting that is deployed.")
    chosen = max(matching, key=lambda one: one.trial in advised)
    lengths = [r.mean_accepted_length or 1 for r in matching if r.setting.key == chosen.setting.key]
    return chosen.label, (min(lengths), max(lengths))


def _has_restarted(before: Reading, after: Reading) -> bool:
    grown = after.counters.since(before.counters)
    return before.started != after.started or any(count < 0 for count in grown.counts.values())


def _restart_findings(restarts: int, seconds: float) -> Iterator[Finding]:
    if restarts > 1:
        message = f"The counters were reset {restarts} times, as happens behind a load balancer."
        yield error("counter-reset", message, "Give the address of one replica.")
    elif restarts:
        left = (
            f"the figures cover only the last {seconds:.0f} s"
            if seconds
            else "there are no figures"
        )
        yield warning("counter-reset", f"The server restarted, so {left}.", "Observe it again.")


def _gaps(grown: Counters) -> Iterator[Finding]:
    for name, count in (
        ("generation_tokens", grown.generated),
        ("request_success", grown.requests),
    ):
        if count is None:
            yield warning("counter-missing", f"The server has no counter vllm:{name}_total.")
    if not any(grown.counts.values()):
        message = "The server was idle, so there is nothing to measure."
        yield warning("server-idle", message, "Observe it under load, or for more --seconds.")
    elif grown.drafts is None:
        yield note("no-speculation", "The server has no draft counters, so it does not speculate.")
    elif grown.drafted is None or grown.accepted is None:
        yield warning("counter-missing", "The server counts drafts, but not their tokens.")
    elif not grown.drafts:
        yield warning("no-speculation", "The server drafted nothing.", "See the server's log.")


def _against(run: Run, grown: Counters) -> Against:
    label, (least, most) = measured_lengths(run, len(grown.per_position) or None)
    against = Against(
        run=run.id, setting=label, accepted_lengths=(least, most), verdict="inconclusive"
    )
    if (grown.generated or 0) >= _ENOUGH_DRAFTS and not grown.drafts:
        against.verdict = "lower"
    elif (length := grown.mean_accepted_length) and (grown.drafts or 0) >= _ENOUGH_DRAFTS:
        is_low, is_high = length < (1 - _SAME_WITHIN) * least, length > (1 + _SAME_WITHIN) * most
        against.verdict = "lower" if is_low else "higher" if is_high else "same"
    return against


def _verdict_findings(against: Against, grown: Counters) -> Iterator[Finding]:
    if against.verdict == "lower":
        length, least = grown.mean_accepted_length or 1, against.accepted_lengths[0]
        message = f"The acceptance length is {length:.2f}, but {against.setting} had {least:.2f}."
        fix = "The traffic, model or engine has changed. Apply the recipe to a recent log."
        yield error("acceptance-lower", message, fix)
    elif against.verdict == "inconclusive":
        message = f"{grown.drafts or 0} drafts are too few to compare with run {against.run}."
        yield note("too-few-samples", message, "Observe it under load, or for more --seconds.")
