"""The evidence for and against one speculative setting, over all the workloads of a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from specctl.analysis.compare import MARGIN, Comparison, compare
from specctl.analysis.drift import host_slowdown
from specctl.analysis.metrics import SPEED, latency, shared_prompts
from specctl.analysis.results import Assessed
from specctl.analysis.trials import Trial
from specctl.experiment.estimate import Estimate
from specctl.loads.runaways import speed_of_runaways
from specctl.record.decision import Reason, ReasonKind
from specctl.record.results import Result

TAIL_MARGIN = 4 * MARGIN  # Tail latency is far noisier than throughput.
_ON_ANSWERS = ("output-mismatch", "output-inconclusive", "quality-worse", "quality-inconclusive")
_PERCENTILES = (99, 95, 90)
_BEYOND_PERCENTILE = 3  # Fewer requests than this beyond a percentile say nothing of it.


def reasons_for(
    trials: Sequence[Assessed],
    deciding: Sequence[Assessed],
    baselines: dict[str, Result],
    confidence: float,
) -> list[Reason]:
    """A gain counts on the `deciding` trials, at this confidence. A loss counts on any of them."""
    reasons = [reason for trial in trials for reason in against(trial, baselines)]
    judged = [trial for trial in deciding if _obstacle(trial.result, baselines) is None]
    speeds = {t: compare(t.baseline, t, SPEED, MARGIN) for t in judged if t.baseline}
    gains = [
        _reason("faster", trial, found)
        for trial, found in speeds.items()
        if found and replace(found, confidence=confidence).verdict == "better"
    ]
    gains += [
        _reason("only_it_copes", trial)
        for trial in judged
        if trial.result.copes and not baselines[str(trial.result.baseline)].copes
    ]
    if gains:
        return [*gains, *reasons, *_unproven_answers(trials), *_slow_runaways(judged)]
    if measured := [(trial, found) for trial, found in speeds.items() if found]:
        trial, best = max(measured, key=lambda pair: pair[1].ratio)
        is_ruled_out = len(measured) == len(deciding) and all(c.is_no_better for _, c in measured)
        reasons.append(_reason("no_gain" if is_ruled_out else "gain_unproven", trial, best))
    return reasons


def _obstacle(result: Result, baselines: dict[str, Result]) -> ReasonKind | None:
    """Why a trial's speed cannot be judged. A failure counts only where the baseline works."""
    baseline = baselines.get(str(result.baseline))
    if not baseline or baseline.status == "failed":
        return "no_baseline"
    if any(found.code == "no-baseline" for found in result.findings):
        return "no_baseline"
    if result.status == "ok" and result.is_disturbed:
        return "disturbed"
    return None if result.is_trusted else "failed"


def against(trial: Assessed, baselines: dict[str, Result]) -> Iterator[Reason]:
    result, baseline = trial.result, trial.paired_baseline
    if obstacle := _obstacle(result, baselines):
        yield _reason(obstacle, trial)
        return
    if not result.copes and baselines[str(result.baseline)].copes:
        yield _reason("misses_limits", trial)
    if baseline and (speed := compare(baseline, trial, SPEED, MARGIN)):
        if result.speedup_verdict == "slower":
            yield _reason("slower", trial, speed)
        elif not speed.is_no_worse:
            yield _reason("possible_loss", trial, speed)
        if not trial.load.is_capacity:  # At capacity, every setting's tail is at the limit.
            yield from _tail_latency(baseline, trial)


def _tail_latency(baseline: Trial, trial: Assessed) -> Iterator[Reason]:
    """At the highest percentile that the number of requests can show."""
    requests = shared_prompts(baseline, trial)
    shown = (p for p in _PERCENTILES if requests * (100 - p) >= 100 * _BEYOND_PERCENTILE)
    if percentile := next(shown, None):
        tail = compare(baseline, trial, latency("latency_ms", percentile / 100), TAIL_MARGIN)
        least = (1 + TAIL_MARGIN) * host_slowdown(baseline, trial)
        if tail and tail.verdict == "worse" and tail.ratio > least:
            yield _reason("tail_latency", trial, tail, percentile)
        elif tail and replace(tail, drift=Estimate(1)).verdict == "worse":
            yield _reason("possible_tail_latency", trial, tail, percentile)


def _slow_runaways(trials: Sequence[Assessed]) -> Iterator[Reason]:
    """The longer they would have run, the nearer the true speed-up is to theirs."""
    for trial in trials:
        if not (trial.baseline and any(samples.runaways for samples in trial.comparable)):
            continue
        ours, theirs = (speed_of_runaways(side.comparable) for side in (trial, trial.baseline))
        if ours and theirs and ours / theirs < 1 - MARGIN:
            yield Reason(kind="slow_runaways", trial=trial.id, ratio=ours / theirs)


def _unproven_answers(trials: Sequence[Assessed]) -> Iterator[Reason]:
    """Each dataset at each temperature needs one load at which the answers are shown as good."""
    groups: dict[tuple[str, float, str], list[Assessed]] = {}
    for trial in trials:
        groups.setdefault(trial.workload.traffic, []).append(trial)
    for group in groups.values():
        # Where a schedule drafts nothing, its answers say nothing of speculation.
        drafted = (t for t in group if t.result.mean_accepted_length or not t.setting.is_scheduled)
        if not any(_has_good_answers(trial.result) for trial in drafted):
            fullest = max(group, key=lambda trial: trial.result.measured_prompts or 0)
            yield _reason("answers_unproven", fullest)


def _has_good_answers(result: Result) -> bool:
    """Shown to be as good, or accepted by a waiver of every doubt about them."""
    waived = {found.waived for found in result.findings if found.code in _ON_ANSWERS}
    if waived == {True}:
        return True
    if result.quality:
        return result.quality.verdict == "same"
    return result.fidelity in ("identical", "ties")


def _reason(
    kind: ReasonKind, trial: Trial, found: Comparison | None = None, percentile: int | None = None
) -> Reason:
    if found is None:
        return Reason(kind=kind, trial=trial.id)
    interval = found.estimate.interval()
    return Reason(
        kind=kind, trial=trial.id, ratio=found.ratio, ratio_ci=interval, percentile=percentile
    )
