"""Each trial's result: its figures, its speed-up, and the findings on it."""

from collections.abc import Collection, Iterable, Sequence

from specctl.analysis import guards
from specctl.analysis.answers import check_answers
from specctl.analysis.fidelity import judge
from specctl.analysis.stats import paired_spread
from specctl.analysis.trials import Pair, baselines_in, pairs_by_unit, trial_id, trials_of
from specctl.common.findings import Finding, note, passes, tidy, warning
from specctl.experiment.figures import FIGURES
from specctl.experiment.samples import Samples
from specctl.plan.boots import Unit
from specctl.record.folder import Measurement
from specctl.record.results import Result


def results_of(measurements: Iterable[Measurement], waive: Collection[str] = ()) -> list[Result]:
    results = [_result(trial) for trial in trials_of(measurements)]
    guards.speed_guards(results)
    for result in results:
        # The label on invented figures stays, even where the warning before the run was waived.
        result.findings = tidy(result.findings, set(waive) - {"unfaithful-sampler"})
        if not passes(result.findings):
            result.status = "failed"
    _drop_speedups_on_failed_baselines(results)
    return results


def sound_pairs(measurements: Iterable[Measurement], waive: Collection[str]) -> dict[Unit, Pair]:
    """Those that need not be measured again: whole, and with no error on either side."""

    def is_sound(pair: Pair) -> bool:
        sides = [pair, *(Pair(baseline, None) for baseline in baselines_in([pair]))]
        return passes(tidy((found for side in sides for found in _findings(side)), waive))

    pairs = pairs_by_unit(measurements).items()
    return {unit: pair for unit, pair in pairs if pair.is_whole and is_sound(pair)}


def _findings(pair: Pair) -> list[Finding]:
    """All that can fail a trial whose requests succeeded."""
    return [*_guard_findings(pair), *check_answers([pair.measured], baselines_in([pair]))]


def _guard_findings(pair: Pair) -> list[Finding]:
    return [*guards.load_guards(pair.measured), *guards.setup_guards(pair.measured, pair.baseline)]


def _result(trial: Sequence[Pair]) -> Result:
    measured = [pair.measured for pair in trial]
    boots = [one.boot for one in measured]
    setting, workload = boots[-1].setting, measured[-1].outcome.workload
    baselines = baselines_in(trial)
    result = Result(
        trial=trial_id(measured),
        baseline=trial_id(baselines) if baselines else None,
        candidate=setting.candidate,
        draft=setting.draft.name if setting.draft else None,
        method=setting.method,
        n=setting.n,
        dataset=workload.dataset,
        concurrency=workload.concurrency,
        temperature=workload.temperature,
        status="ok" if all(pair.has_figures for pair in trial) else "failed",
        boot_ids=[boot.id for boot in boots],
        gpus=sorted({index for boot in boots for index in boot.gpus}),
        peak_gpu_memory=max(filter(None, (boot.peak_gpu_memory for boot in boots)), default=None),
        weights_bytes=boots[-1].readback.weights_bytes,
        estimated_weights=boots[-1].estimated_weights,
        traces=[trace for one in measured for trace in one.outcome.traces],
        reused_from=boots[0].reused_from,
        findings=[f for one in measured for f in (*one.boot.findings, *one.outcome.findings)],
        setting=setting,
        workload=workload,
    )
    if result.status == "ok":
        _add_figures(result, measured)
        _add_speedup(result, trial)
        result.fidelity, result.fidelity_detail, result.divergence = judge(measured, baselines)
        result.findings += check_answers(measured, baselines)
        result.findings += [found for pair in trial for found in _guard_findings(pair)]
    return result


def _add_figures(result: Result, measured: Sequence[Measurement]) -> None:
    samples = _pooled(measured)
    for figure in FIGURES.values():
        if figure.derive:
            setattr(result, figure.name, figure.derive(samples))
    result.samples, result.answer_hashes = _samples(measured), samples.passes[0].answer_hashes
    result.findings += guards.acceptance_guards(result, samples.counters)


def _add_speedup(result: Result, trial: Sequence[Pair]) -> None:
    if result.is_baseline:
        return
    if not all(pair.is_whole for pair in trial):
        message = "its baseline was not measured in the same invocation, so there is no speed-up"
        result.findings.append(
            warning("no-baseline", message, "Mend the baseline and apply again.")
        )
        return
    baselines = baselines_in(trial)
    result.speedup = (result.tokens_per_s or 0) / _pooled(baselines).tokens_per_s
    result.speedup_verdict = "inconclusive"
    spread = paired_spread(result.samples, _samples(baselines))
    if spread is None:
        message = "one pass gives no interval, so the speed-up is inconclusive"
        result.findings.append(note("too-few-samples", message, "Set load.repeats to 3 or more."))
        return
    low, high = result.speedup_ci = spread.around(result.speedup)
    result.speedup_ci_covers = spread.covers
    result.speedup_verdict = "faster" if low > 1 else "slower" if high < 1 else "inconclusive"


def _drop_speedups_on_failed_baselines(results: Sequence[Result]) -> None:
    failed = {result.trial for result in results if result.status == "failed"}
    for result in (result for result in results if result.baseline in failed and result.speedup):
        result.speedup = result.speedup_ci = None
        result.speedup_ci_covers = result.speedup_verdict = None
        result.findings.append(
            warning("no-baseline", "its baseline failed, so there is no speed-up")
        )


def _pooled(measured: Sequence[Measurement]) -> Samples:
    timed = [one_pass for one in measured for one_pass in one.passes]
    return Samples(timed, speculates=not measured[0].boot.setting.is_baseline)


def _samples(measured: Sequence[Measurement]) -> list[list[float]]:
    return [[one_pass.tokens_per_s for one_pass in one.passes] for one in measured]
