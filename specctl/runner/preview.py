"""What a run would boot and reuse, with nothing started."""

from collections.abc import Sequence

from specctl.analysis.choose import MOST_EXTRA_BOOTS, next_round
from specctl.analysis.recorded import trials_under
from specctl.analysis.results import settled_units
from specctl.analysis.scan import read_scans, scans_due, spared
from specctl.lock.resolved import ResolvedVariant
from specctl.planning.boots import Boot, schedule
from specctl.planning.command import inputs_of, serve_command
from specctl.planning.matrix import TrialMatrix
from specctl.planning.scans import as_started, obstacles, scan_boots
from specctl.planning.settings import baselines_of
from specctl.record.folder import Measurement, settled_by
from specctl.record.model import RunInfo
from specctl.render.plans import Estimate, Plan, PlannedBoot, PlannedTurns, PlannedVariant
from specctl.runner.boot.estimate import estimate
from specctl.runner.boot.kit import environment
from specctl.runner.options import RunOptions
from specctl.runner.preflight import Checked
from specctl.runner.runs import reuse
from specctl.runner.runs.identity import machine_for, new_run


def preview(checked: Checked, options: RunOptions) -> Plan:
    lock, pins = checked.resolved.lock, checked.resolved.pins
    matrix = TrialMatrix.of(lock)
    if lock.servers:
        return _of_running_servers(checked, lock.servers, matrix)
    info, machine = new_run(checked, options), machine_for(checked.resolved)
    reusable = reuse.reusable(info, matrix, options.fresh)
    pairs = [*reusable.values(), *reuse.reusable_scans(info, matrix, options.fresh)]
    earlier = list(reuse.both_sides(pairs))
    due = scans_due(matrix, earlier)
    first = scan_boots(due, matrix.settings, matrix.workloads)
    # The largest N stands in for the one that a scan will choose.
    stand_ins = {family[-1].key for family in due}
    unneeded = {key for scan in read_scans(matrix, earlier) for key in scan.spared}
    if lock.load.rounds:  # Then no schedule saves the boot of each load's best N.
        unneeded = spared(matrix, earlier)
    needed = matrix.without({*unneeded, *(s.key for f in due for s in f[:-1])})

    def identity(boot: Boot) -> tuple[str, int, bool]:
        return boot.setting.key, boot.round, bool(boot.scan)

    def after_scans(boots: list[Boot]) -> dict[tuple[str, int, bool], Boot]:
        return {identity(boot): boot for boot in (*first, *boots, *first)}

    settled = settled_by(pair.measured for pair in reusable.values())
    to_boot, on_cpu = after_scans(needed.boots(settled)), pins.platform == "cpu"
    further = [] if to_boot else _further_round(matrix, info, earlier)
    to_boot |= {identity(boot): boot for boot in further}
    slots = machine.cores if on_cpu else len(options.gpus or machine.gpus)

    def planned(boot: Boot) -> PlannedBoot:
        setting, fresh = boot.setting, to_boot.get(identity(boot))
        engine = checked.resolved.under(setting.variant).engine
        sources = (
            reuse.source_of(pair.measured)
            for (_, _, number), pair in reusable.items()
            for side in (pair.measured, pair.baseline)
            if side and side.boot.setting.key == setting.key and number == boot.round
        )
        return PlannedBoot(
            **setting.model_dump(include={"candidate", "method", "n", "variant"}),
            draft=setting.draft.name if setting.draft else None,
            reused=fresh is None,
            reused_from=None if fresh else next(sources, None),
            round=boot.round,
            scan=boot.scan,
            awaits_scan=setting.key in stand_ins and not boot.scan,
            gpus=0 if pins.platform == "cpu" else setting.gpus,
            argv=serve_command(as_started(boot), options.profile, engine.can_log_compiles),
            env=environment(setting, engine.is_cpu_build, lock.network),
            inputs=inputs_of(setting),
            trials=[workload.to_json() for workload in (fresh or boot).workloads],
        )

    return Plan(
        name=lock.name,
        engine=", ".join(dict.fromkeys(map(_engine, checked.resolved.variants))),
        variants=[
            PlannedVariant(name=part.name, engine=_engine(part), derived=part.pins.derived)
            for part in checked.resolved.variants
            if part.name
        ],
        boots=[planned(boot) for boot in after_scans([*needed.boots(), *further]).values()],
        estimate=estimate(
            [*to_boot.values()], info, machine, on_cpu, slots=slots if options.parallel else None
        ),
        further_boots=0 if lock.load.rounds else MOST_EXTRA_BOOTS,
        derived=pins.derived,
        unpinned=pins.unpinned,
        findings=[*checked.findings, *obstacles(lock, matrix.settings)],
    )


def _further_round(matrix: TrialMatrix, info: RunInfo, reused: Sequence[Measurement]) -> list[Boot]:
    """What is left of the round that an open verdict calls for, once the first is complete."""
    lock, latest = matrix.lock, reuse.latest_with_key(info.key)
    status = latest.info().status if latest else None
    if lock.load.rounds or status == "finished":
        return []
    measured = latest.measurements() if latest and status == "interrupted" else reused
    if not (step := next_round(trials_under(lock, measured))):
        return []
    (number, settings), done = step, settled_units(measured, lock.waive)
    return schedule(settings, baselines_of(matrix.settings), matrix.workloads, number, done)


def _of_running_servers(checked: Checked, servers: dict[str, str], matrix: TrialMatrix) -> Plan:
    """Nothing is sent to them."""
    lock = checked.resolved.lock
    rounds, one_turn = lock.load.first_rounds, sum(one.time_limit for one in matrix.workloads)
    return Plan(
        name=lock.name,
        engine="running servers",
        boots=[],
        turns=PlannedTurns(
            servers=servers, rounds=rounds, loads=[one.label for one in matrix.workloads]
        ),
        estimate=Estimate(
            seconds=len(servers) * rounds * one_turn,
            gpu_hours=0,
            basis=["the time limit of each server's turn"],
            is_guess=True,
        ),
        derived=[],
        unpinned=lock.pins.unpinned,
        findings=checked.findings,
    )


def _engine(resolved: ResolvedVariant) -> str:
    return resolved.lock.image or f"engine {resolved.lock.engine}"
