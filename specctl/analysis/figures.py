"""Each trial's figures, from its passes."""

from collections.abc import Collection, Iterable, Sequence
from statistics import fmean, quantiles

from specctl.analysis import guards
from specctl.analysis.fidelity import Judgement, judge
from specctl.analysis.stats import paired_spread
from specctl.analysis.trials import Pair, baselines_in, pairs_by_unit, trial_id, trials_of
from specctl.common.findings import Finding, error, note, passes, tidy, warning
from specctl.measure.counters import Counters, total
from specctl.measure.passes import Pass
from specctl.plan.boots import Unit
from specctl.record.folder import Measurement
from specctl.record.results import Percentiles, Result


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
        return all(passes(tidy(_errors(side), waive)) for side in sides)

    pairs = pairs_by_unit(measurements).items()
    return {unit: pair for unit, pair in pairs if pair.is_whole and is_sound(pair)}


def _errors(pair: Pair) -> list[Finding]:
    """All that can fail a trial whose requests succeeded."""
    judged = judge([pair.measured], baselines_in([pair]))
    return [*_guard_findings(pair), *_fidelity_findings(judged)]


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
        _add_fidelity(result, measured, baselines)
        result.findings += [found for pair in trial for found in _guard_findings(pair)]
    return result


def _add_figures(result: Result, measured: Sequence[Measurement]) -> None:
    timed = [one_pass for one in measured for one_pass in one.passes]
    counters = total([one_pass.counters for one_pass in timed])
    tokens = sum(sum(one_pass.tokens) for one_pass in timed)
    result.output_tokens, result.tokens_per_s = tokens, _throughput(measured)
    result.samples, result.answer_hashes = _samples(measured), timed[0].answer_hashes
    result.cache_hit_rate = guards.cache_hit_rate(counters)
    if counters.drafts and counters.drafted and counters.accepted is not None:
        result.mean_accepted_length = 1 + counters.accepted / counters.drafts
        result.acceptance_rate = counters.accepted / counters.drafted
        result.per_position = [count / counters.drafts for count in counters.per_position] or None
    if result.is_baseline or counters.accepted is not None:
        result.tokens_per_step = tokens / _steps(tokens, counters)
        result.steps_per_s = result.tokens_per_s / result.tokens_per_step
    _add_latency(result, timed)
    result.findings += guards.acceptance_guards(result, counters)


def _steps(tokens: int, counters: Counters) -> int:
    """Every step yields one token of the target's own. Unlike the count of drafts, this includes
    the steps in which ngram had nothing to propose."""
    return max(tokens - (counters.accepted or 0), counters.drafts or 0, 1)


def _add_latency(result: Result, timed: Sequence[Pass]) -> None:
    requests = [
        (tokens, ttft, latency)
        for one in timed
        for tokens, ttft, latency in zip(one.tokens, one.ttft, one.latency, strict=True)
        if ttft and latency
    ]
    result.ttft_ms = _percentiles([ttft for _, ttft, _ in requests])
    result.latency_ms = _percentiles([latency for *_, latency in requests])
    result.tpot_ms = _percentiles(
        [(latency - ttft) / (tokens - 1) for tokens, ttft, latency in requests if tokens > 1]
    )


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
    result.speedup = _throughput([pair.measured for pair in trial]) / _throughput(baselines)
    result.speedup_verdict = "inconclusive"
    spread = paired_spread(result.samples, _samples(baselines))
    if spread is None:
        message = "one pass gives no interval, so the speed-up is inconclusive"
        result.findings.append(note("too-few-samples", message, "Set load.repeats to 3 or more."))
        return
    low, high = result.speedup_ci = spread.around(result.speedup)
    result.speedup_ci_covers = spread.covers
    result.speedup_verdict = "faster" if low > 1 else "slower" if high < 1 else "inconclusive"


def _add_fidelity(
    result: Result, measured: Sequence[Measurement], baselines: Sequence[Measurement]
) -> None:
    judged = judge(measured, baselines)
    result.fidelity, result.fidelity_detail = judged.verdict, judged.detail
    result.divergence = judged.divergence
    result.findings += _fidelity_findings(judged)


def _fidelity_findings(judged: Judgement) -> list[Finding]:
    if judged.verdict == "mismatch":
        fix = "Do not deploy this. Try another attention backend or vLLM version."
        return [error("output-mismatch", judged.detail, fix)]
    if judged.verdict == "inconclusive":
        fix = "Measure at concurrency 1, or with VLLM_BATCH_INVARIANT=1, for a sharper check."
        return [warning("output-inconclusive", judged.detail, fix)]
    return []


def _drop_speedups_on_failed_baselines(results: Sequence[Result]) -> None:
    failed = {result.trial for result in results if result.status == "failed"}
    for result in (result for result in results if result.baseline in failed and result.speedup):
        result.speedup = result.speedup_ci = None
        result.speedup_ci_covers = result.speedup_verdict = None
        result.findings.append(
            warning("no-baseline", "its baseline failed, so there is no speed-up")
        )


def _throughput(measured: Sequence[Measurement]) -> float:
    timed = [one_pass for one in measured for one_pass in one.passes]
    return sum(sum(one.tokens) for one in timed) / sum(one.seconds for one in timed)


def _samples(measured: Sequence[Measurement]) -> list[list[float]]:
    return [[one_pass.tokens_per_s for one_pass in one.passes] for one in measured]


def _percentiles(seconds: Sequence[float]) -> Percentiles | None:
    if not seconds:
        return None
    values = [1000 * value for value in seconds]
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else values * 99
    return Percentiles(mean=fmean(values), p50=cuts[49], p90=cuts[89], p99=cuts[98])
