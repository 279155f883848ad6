"""Each trial's result: its figures, its speed-up, and the findings on it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from specctl.analysis import guards
from specctl.analysis.compare import compare
from specctl.analysis.kinds import kinds_of
from specctl.analysis.metrics import SPEED
from specctl.analysis.pass_guards import pass_guards
from specctl.analysis.quality.checks import check_answers, quality_findings, quality_of
from specctl.analysis.quality.fidelity import judge
from specctl.analysis.sizing import sizing_of
from specctl.analysis.trials import Pair, Trial, pairs_by_unit, trials_of
from specctl.common.findings import Finding, note, passes, tidy, warning
from specctl.experiment.figures import FIGURES
from specctl.experiment.service import Service
from specctl.experiment.slo import Slo
from specctl.planning.boots import Unit
from specctl.recipe.load import Cost
from specctl.record.folder import Measurement, settled_by
from specctl.record.results import (
    DISTURBANCES,
    Figures,
    Identity,
    Output,
    Resources,
    Result,
    Speedup,
)

_VERDICTS = {"better": "faster", "worse": "slower"}


@dataclass(frozen=True, eq=False)
class Assessed(Trial):
    """A trial with its result."""

    result: Result = field(kw_only=True)


def assess(
    measurements: Iterable[Measurement],
    waive: Collection[str] = (),
    slo: Slo | None = None,
    cost: Cost | None = None,
) -> list[Assessed]:
    trials = trials_of(measurements)
    # The label on invented figures stays, even where the warning before the run was waived.
    waive = set(waive) - {"unfaithful-sampler"}
    compared = sum(trial.baseline is not None for trial in trials)
    outputs = {trial.id: _output(trial, compared) for trial in trials}
    own = {trial.id: tidy(_own_findings(trial, outputs[trial.id]), waive) for trial in trials}
    sound = {trial.id for trial in trials if trial.is_measured and passes(own[trial.id])}

    def result(trial: Trial) -> Result:
        parts = [_identity(trial), _resources(trial), outputs[trial.id]]
        findings = [*own[trial.id], *_failed_elsewhere(trial, trials, sound)]
        if trial.is_measured:
            service = trial.load.service(trial.samples, slo)
            figures = _figures(trial, service)
            speedup, remarks = _speedup(trial, own, sound)
            parts += [figures, service, speedup, sizing_of(trial, figures, service, cost)]
            parts.append(kinds_of(trial, trial.paired_baseline if speedup.speedup_ci else None))
            findings += [*trial.load.findings(trial.samples, trial.setting, slo), *remarks]
            findings += guards.figure_guards(trial, figures, speedup)
        fields = {name: value for part in parts for name, value in part}
        status = "ok" if trial.id in sound else "failed"
        return Result(**fields, status=status, findings=tidy(findings, waive))

    return _baselines_once([Assessed(t.boots, t.baseline, result=result(t)) for t in trials])


def _baselines_once(trials: Sequence[Assessed]) -> list[Assessed]:
    """A baseline's trial with further rounds stands for its shorter ones, unless it is in doubt.

    A speed-up still rests on the rounds that its candidate has.
    """
    baselines = [t for t in trials if t.setting.is_baseline and t.result.is_trusted]
    by_rounds = sorted(baselines, key=lambda trial: len(trial.boots))
    longest = {t.id: other.id for t in baselines for other in by_rounds if other.extends(t)}

    def redirected(trial: Assessed) -> Assessed:
        listed = longest.get(str(trial.result.baseline), trial.result.baseline)
        return replace(trial, result=trial.result.model_copy(update={"baseline": listed}))

    return [redirected(trial) for trial in trials if trial.id not in longest]


def by_workload(trials: Iterable[Assessed]) -> dict[str, list[Assessed]]:
    groups: dict[str, list[Assessed]] = {}
    for trial in trials:
        groups.setdefault(trial.workload.key, []).append(trial)
    return groups


def sound_pairs(measurements: Iterable[Measurement], waive: Collection[str]) -> dict[Unit, Pair]:
    """Those that need not be measured again: whole, and with no error on either side."""
    pairs = pairs_by_unit(measurements)
    compared = len({unit[:2] for unit, pair in pairs.items() if pair.baseline})

    def is_sound(trial: Trial | None) -> bool:
        return not trial or passes(tidy(_own_findings(trial, _output(trial, compared)), waive))

    whole = {unit: Trial.of([pair]) for unit, pair in pairs.items() if pair.is_whole}
    return {unit: pairs[unit] for unit, t in whole.items() if is_sound(t) and is_sound(t.baseline)}


def settled_units(measurements: Iterable[Measurement], waive: Collection[str]) -> set[Unit]:
    """Those of the sound pairs, and the points beyond the end of their curves."""
    pairs = sound_pairs(measurements, waive).values()
    return settled_by(pair.measured for pair in pairs)


def is_disturbed(pair: Pair, waive: Collection[str]) -> bool:
    """Whether a later call should measure it again rather than reuse it."""
    found = (f for side in (pair.measured, pair.baseline) if side for f in pass_guards(side))
    return any(f.code in DISTURBANCES and f.code not in waive for f in found)


def _identity(trial: Trial) -> Identity:
    setting, workload = trial.setting, trial.workload
    return Identity(
        trial=trial.id,
        baseline=trial.baseline.id if trial.baseline else None,
        candidate=setting.candidate,
        draft=setting.draft.name if setting.draft else None,
        method=setting.method,
        variant=setting.variant,
        n=setting.n,
        dataset=workload.dataset,
        concurrency=workload.concurrency,
        temperature=workload.temperature,
        measured_on="server" if setting.url else "scan" if trial.boots[0].boot.scan else "boot",
        boot_ids=[measured.boot.id for measured in trial.boots],
        reused_from=trial.boots[0].boot.reused_from,
        setting=setting,
        workload=workload,
    )


def _resources(trial: Trial) -> Resources:
    boots = [measured.boot for measured in trial.boots]
    ours = trial.server.kv_cache_tokens
    # Running servers may differ in their hardware, and not only in the draft.
    alike = None if trial.setting.url else trial.baseline
    theirs = alike.server.kv_cache_tokens if alike else None
    return Resources(
        gpus=sorted({index for boot in boots for index in boot.gpus}),
        peak_gpu_memory=max(filter(None, (boot.peak_gpu_memory for boot in boots)), default=None),
        weights_bytes=trial.server.weights_bytes,
        estimated_weights=boots[-1].estimated_weights,
        kv_cache_tokens=ours,
        kv_cache_draft_share=1 - ours / theirs if ours and theirs else None,
        traces=[trace for measured in trial.boots for trace in measured.outcome.traces],
    )


def _figures(trial: Trial, service: Service) -> Figures:
    samples = trial.load.standing(trial.samples)
    values = {figure.name: figure.derive(samples) for figure in FIGURES.values() if figure.derive}
    if service.overloaded and not trial.load.is_capacity:
        del values["tokens_per_user_s"]  # It falls for as long as the overload lasts.
    if trial.boots[0].boot.scan and values["per_position"]:
        # vLLM reports every position up to the scan's largest N.
        del values["per_position"][trial.setting.n :]
    return Figures(**values)


def _output(trial: Trial, compared: int) -> Output:
    """`compared` is the number of candidates' trials, which share the false alarms."""
    if not trial.is_measured:
        return Output()
    fidelity, first = judge(trial), trial.comparable[0].passes[0]
    sampled = set(first.sampled)
    return Output(
        fidelity=fidelity.verdict,
        fidelity_detail=fidelity.detail,
        divergence=fidelity.divergence,
        quality=quality_of(trial, fidelity.verdict, compared),
        answer_hashes=["" if at in sampled else h for at, h in enumerate(first.answer_hashes)],
    )


def _own_findings(trial: Trial, output: Output) -> Iterator[Finding]:
    """All that can fail or disturb a trial."""
    for measured in trial.boots:
        yield from (*measured.boot.findings, *measured.outcome.findings)
    if trial.is_measured:
        yield from check_answers(trial, output)
        yield from quality_findings(output.quality)
        for round_ in trial.each_round():
            yield from pass_guards(round_.boots[0])
            yield from guards.setup_guards(round_)


def _speedup(
    trial: Trial, findings: Mapping[str, Sequence[Finding]], sound: Collection[str]
) -> tuple[Speedup, list[Finding]]:
    """`findings` and `sound` are by trial."""
    if trial.setting.is_baseline:
        return Speedup(), []
    baseline = trial.paired_baseline
    if not baseline or baseline.id not in sound:
        message = "Its baseline failed or is missing, so there is no speed-up."
        return Speedup(), [warning("no-baseline", message, "Fix the baseline, and apply again.")]
    if not (comparison := compare(baseline, trial, SPEED)):
        return Speedup(), []
    ours, theirs = (
        [f.code for f in findings[side.id] if f.code in DISTURBANCES and f.severity != "note"]
        for side in (trial, baseline)
    )
    inconclusive = Speedup(speedup=comparison.ratio, speedup_verdict="inconclusive")
    if ours or theirs:
        inherited = [code for code in theirs if not ours]
        return inconclusive, [
            warning(code, "The timing of its baseline is unreliable.") for code in inherited
        ]
    if not comparison.interval:
        message = "The samples give no interval, so the speed-up is inconclusive."
        remark = note("too-few-samples", message, "Set load.repeats to 3 or more.")
        return inconclusive, [] if trial.load.is_capacity else [remark]
    speedup = Speedup(
        speedup=comparison.ratio,
        speedup_ci=comparison.interval,
        speedup_ci_covers="boots",
        speedup_verdict=_VERDICTS.get(comparison.verdict, "inconclusive"),
    )
    return speedup, list(trial.load.precision_findings(comparison.sampled, trial.samples))


def _failed_elsewhere(
    trial: Trial, trials: Sequence[Trial], sound: Collection[str]
) -> Iterator[Finding]:
    """A server that dies or answers wrongly under one load is not one to deploy for another."""
    for other in trials if trial.id in sound else ():
        has_failed_alone = other.id not in sound and other.baseline and other.baseline.id in sound
        if has_failed_alone and other.setting.key == trial.setting.key:
            message = f"It failed on {other.workload.label}, so it is not recommended here either."
            yield warning("failed-elsewhere", message, "Fix that failure, or waive this finding.")
            return
