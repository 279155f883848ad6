"""What a run would boot and reuse, with nothing started."""

from specctl.plan.boots import Boot
from specctl.plan.command import inputs_of, serve_command
from specctl.plan.matrix import TrialMatrix
from specctl.render.plans import Plan, PlannedBoot
from specctl.runner import reuse
from specctl.runner.estimate import estimate
from specctl.runner.identity import machine_for, new_run
from specctl.runner.kit import environment
from specctl.runner.options import RunOptions
from specctl.runner.preflight import Checked


def preview(checked: Checked, options: RunOptions) -> Plan:
    lock, facts, pins = checked.resolved.lock, checked.resolved.engine, checked.resolved.pins
    matrix = TrialMatrix.of(lock)
    info, machine = new_run(checked, options), machine_for(checked.resolved)
    reusable = reuse.reusable(info, matrix, options.fresh)
    to_boot = {(boot.setting.key, boot.round): boot for boot in matrix.boots(reusable)}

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
            argv=serve_command(setting, options.profile),
            env=environment(setting, facts.is_cpu_build, lock.network),
            inputs=inputs_of(setting),
            trials=[workload.to_json() for workload in (fresh or boot).workloads],
        )

    return Plan(
        name=lock.name,
        engine=lock.image or f"engine {lock.engine}",
        boots=[planned(boot) for boot in matrix.boots()],
        estimate=estimate(list(to_boot.values()), info, machine, facts.platform == "cpu"),
        derived=pins.derived,
        unpinned=pins.unpinned,
        findings=checked.findings,
    )
