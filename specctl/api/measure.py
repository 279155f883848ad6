"""Planning and measuring."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from specctl.api.recipes import (
    Checked,
    RecipeLike,
    Trust,
    check,
    open_source,
    ready_to_run,
    require_consent,
    require_no_errors,
)
from specctl.common.errors import InputError
from specctl.common.findings import Finding
from specctl.engine.launch import Engine
from specctl.lock.build import Purpose
from specctl.lock.hub import offline_by_environment
from specctl.plan.boots import Boot
from specctl.plan.command import inputs_of, serve_command
from specctl.recipe.source import Source
from specctl.record.folder import RunFolder
from specctl.record.results import Run
from specctl.render.plans import Plan, PlannedBoot
from specctl.runner import cluster, reuse
from specctl.runner.boot import environment
from specctl.runner.call import Call, Options
from specctl.runner.session import Session
from specctl.runner.slurm import SlurmSettings, slurm_settings
from specctl.runner.sweep import Sweep


def apply(
    recipe: RecipeLike,
    *,
    set: Sequence[str] = (),
    fresh: bool = False,
    locked: bool = False,
    strict: bool = False,
    offline: bool = False,
    trust: bool = False,
) -> Run:
    """Validate a recipe, measure every N beside its baseline, and record the run.

    A failed trial is in the result, whose `ok` is then false. Raises SpecctlError if the run
    cannot start.
    """
    options = Options(fresh=fresh, offline=offline)
    return measure(prepare(open_source(recipe, set), options, trust, locked, strict))


def prepare(
    source: Source,
    options: Options,
    trust: Trust,
    locked: bool,
    strict: bool,
    searching: bool = False,
) -> Call:
    if source.recipe.train:
        raise InputError("this is a training recipe", "Run it with `specctl train`.")
    purpose = Purpose(options.offline, searching=searching)
    return _call(ready_to_run(source, purpose, trust, locked, strict), options)


def measure(call: Call) -> Run:
    def work(run: RunFolder, session: Session) -> list[Finding]:
        session.run(call.sweep.boots_left(run))
        return []

    return call.unchanged() or call.run_here(work)


def tune(call: Call, max_boots: int | None, seconds: float | None) -> Run:
    from specctl.runner.tuning import Budget, Tuner  # It needs SciPy, and `apply` may not.

    if all(setting.is_baseline for setting in call.sweep.settings):
        raise InputError("`method: none` has no N to tune", "Name a method, or use `apply`.")
    budget = Budget(max_boots, seconds)

    def work(run: RunFolder, session: Session) -> list[Finding]:
        return Tuner(run, call.sweep, session, call.options.limits, budget).tune()

    call.kind, call.variant = "tune", vars(budget)
    return call.unchanged() or call.run_here(work)


def measure_on_slurm(call: Call, flags: Mapping[str, Any], detach: bool) -> Run:
    settings = _aim_at_cluster(call, flags)
    return call.unchanged() or cluster.run_on_cluster(call, settings, detach)


def slurm_scripts(call: Call, flags: Mapping[str, Any]) -> list[str]:
    return cluster.scripts(call, _aim_at_cluster(call, flags))


def planned_call(source: Source, options: Options, trust: Trust) -> Call:
    """For looking only: what cannot be resolved is left unpinned."""
    require_consent(source, trust)
    return _call(check(source, Purpose(options.offline)), options)


def plan(call: Call) -> Plan:
    lock, facts, pins = call.resolved.lock, call.resolved.engine, call.resolved.pins
    engine = Engine(
        kind="process", location="", is_cpu_build=facts.is_cpu_build, network=lock.network
    )
    reusable = call.reusable()
    to_boot = {(boot.setting.key, boot.round): boot for boot in call.sweep.boots(reusable)}

    def planned(boot: Boot) -> PlannedBoot:
        setting, fresh = boot.setting, to_boot.get((boot.setting.key, boot.round))
        sources = (
            reuse.source_of(pair.measured)
            for (_, _, number), pair in reusable.items()
            for side in (pair.measured, pair.baseline)
            if side and side.boot.setting.key == setting.key and number == boot.round
        )
        return PlannedBoot(
            **setting.model_dump(include={"candidate", "method", "n"}),
            draft=setting.draft.name if setting.draft else None,
            reused=fresh is None,
            reused_from=None if fresh else next(sources, None),
            round=boot.round,
            gpus=0 if facts.platform == "cpu" else setting.gpus,
            argv=serve_command(setting, call.options.profile),
            env=environment(setting, engine),
            inputs=inputs_of(setting),
            trials=[workload.to_json() for workload in (fresh or boot).workloads],
        )

    return Plan(
        name=str(lock.name),
        engine=lock.image or f"engine {lock.engine}",
        boots=[planned(boot) for boot in call.sweep.boots()],
        derived=pins.derived,
        unpinned=pins.unpinned,
        findings=call.findings,
    )


def _aim_at_cluster(call: Call, flags: Mapping[str, Any]) -> SlurmSettings:
    settings = slurm_settings(flags)
    call.options = replace(call.options, runtime=settings.runtime)
    call.cluster = settings.model_dump(include={"partition", "gpus_per_job", "sbatch"})
    return settings


def _call(checked: Checked, options: Options) -> Call:
    options = replace(options, offline=options.offline or offline_by_environment())
    if any(found.code == "limit-exceeded" and not found.waived for found in checked.findings):
        require_no_errors(checked)
    return Call(checked.resolved, checked.findings, Sweep.of(checked.resolved.lock), options)
