"""A run as Slurm jobs. They write to the shared run folder; MLflow hears of it at the end."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from specctl.common import paths
from specctl.common.errors import ObstacleError
from specctl.common.files import write_json, write_text
from specctl.common.model import Model
from specctl.common.progress import count, log
from specctl.engine.claims import usable_gpus
from specctl.engine.images import ensure_image
from specctl.engine.machine import read_machine
from specctl.engine.workspace import Workspace
from specctl.experiment.setting import Setting
from specctl.plan.matrix import TrialMatrix
from specctl.record.folder import OUTCOME, RunFolder
from specctl.record.inputs import prompts_folder
from specctl.record.model import RunInfo
from specctl.record.results import Run
from specctl.render.templates import render
from specctl.runner import reuse, slurm
from specctl.runner.asking import require_accepted
from specctl.runner.identity import new_run
from specctl.runner.kit import Invocation, ServerKit, fetch_kit
from specctl.runner.lifecycle import end_run, open_run
from specctl.runner.local import boot_runner
from specctl.runner.options import RunOptions
from specctl.runner.preflight import Checked
from specctl.runner.results import read_run, upload_and_read
from specctl.runner.slurm import SlurmSettings

_LONGEST_PAUSE = 30  # Polling more often is unkind to a busy controller.
_SILENCES_ALLOWED = 5


class Task(Model):
    """One Slurm job's share of a run."""

    kit: ServerKit
    run: Path
    prompts: Path
    settings: list[Setting]
    parallel: bool


def scripts(checked: Checked, options: RunOptions, cluster: SlurmSettings) -> list[str]:
    """What would be submitted for a new run."""
    matrix = TrialMatrix.of(checked.resolved.lock)
    done = reuse.reusable(_new_run(checked, options, cluster), matrix, options.fresh)
    parts = [part for part in matrix.split(cluster.settings_per_job) if part.boots(done)]
    return [_script(cluster, part, "RUN", number) for number, part in enumerate(parts, 1)]


def run_on_cluster(
    checked: Checked, options: RunOptions, cluster: SlurmSettings, detach: bool
) -> Run:
    resolved, matrix = checked.resolved, TrialMatrix.of(checked.resolved.lock)
    info = _new_run(checked, options, cluster)
    if earlier := reuse.unchanged(info, options.fresh):
        return earlier
    slurm.states("specctl")  # Is Slurm there, before anything is downloaded?
    options = replace(options, runtime=cluster.runtime)
    require_accepted(resolved, matrix.settings, options)
    kit = fetch_kit(resolved, options)
    with open_run(info, resolved, matrix, options.fresh) as (run, info):
        before = len(run.boots())
        info.status = "submitted"
        run.save(info)
        with _cancelling(run, info):
            if not slurm.states(_name(info.id)):
                _staging(info.id).mkdir(parents=True, exist_ok=True, mode=0o700)
                prompts = prompts_folder(resolved, run.path, _staging(info.id))
                task = Task(
                    kit=kit, run=run.path, prompts=prompts, settings=[], parallel=options.parallel
                )
                _submit(task, matrix, cluster)
            if detach and slurm.states(_name(info.id)):
                log.info(
                    "The jobs go on without us. Pick the run up with: specctl wait %s", info.id
                )
                return read_run(run)
        _gather(run, info)
    return upload_and_read(run, len(run.boots()) - before)


def _new_run(checked: Checked, options: RunOptions, cluster: SlurmSettings) -> RunInfo:
    where = cluster.model_dump(include={"partition", "gpus_per_job", "sbatch"})
    return new_run(checked, replace(options, runtime=cluster.runtime), cluster=where)


def pick_up(run: RunFolder) -> Run:
    with run.held():
        if (info := run.info()).status == "submitted":
            _gather(run, info)
    return upload_and_read(run, boots=0)


def _gather(run: RunFolder, info: RunInfo) -> None:
    """Wait for the run's jobs, then conclude it if every trial has had its turn."""
    with _cancelling(run, info):
        _wait(run, info.id)
    tried = {measurement.unit for measurement in run.measurements()}
    if missing := TrialMatrix.of(run.lock()).units - tried:
        info.status = "interrupted"
        run.save(info)
        raise ObstacleError(
            f"the jobs ended with {count(len(missing), 'measurement')} left: they were cancelled, "
            "ran out of time, or could not start",
            f"Their logs are in {run.path / 'jobs'}. The same `apply` submits what is left.",
        )
    end_run(run, info)
    shutil.rmtree(_staging(info.id), ignore_errors=True)


def work(task_file: Path) -> None:
    """A job's whole life. If it is requeued, it finds for itself what is left."""
    task = Task.model_validate_json(task_file.read_bytes())
    run, engine = RunFolder(task.run), task.kit.engine
    matrix = replace(TrialMatrix.of(run.lock()), settings=task.settings)
    machine = read_machine(engine.platform, engine.kind == "process")
    gpus = usable_gpus(machine, engine.platform, None, matrix.gpus, {})
    if engine.kind == "docker":
        ensure_image(engine.location, offline=False)
    with Workspace("session") as scratch:
        invocation = Invocation(**dict(task), machine=machine, scratch=scratch.folder)
        with boot_runner(invocation, gpus, matrix.gpus, task.parallel) as runner:
            runner.run(reuse.boots_left(matrix, run))


def _submit(task: Task, matrix: TrialMatrix, cluster: SlurmSettings) -> None:
    run_id = task.run.name
    (task.run / "jobs").mkdir(exist_ok=True)
    for number, part in enumerate(matrix.split(cluster.settings_per_job), 1):
        if reuse.boots_left(part, RunFolder(task.run)):
            task.settings = part.settings
            write_json(_staging(run_id) / f"{number}.json", task.to_json())
            script = _staging(run_id) / f"{number}.sbatch"
            write_text(script, _script(cluster, part, run_id, number))
            labels = ", ".join(setting.label for setting in part.settings)
            log.info("Submitted job %s: %s", slurm.submit(script, task.kit.secrets), labels)


def _script(cluster: SlurmSettings, part: TrialMatrix, run_id: str, number: int) -> str:
    needed = 0 if part.lock.pins.platform == "cpu" else part.gpus
    task = _staging(run_id) / f"{number}.json"
    logs = str(paths.home() / "runs" / run_id / "jobs").replace("%", "%%")
    return render(
        "job.sbatch.j2",
        name=_name(run_id),
        labels=[setting.label for setting in part.settings],
        log=f"{logs}/%j.log",
        gpus=needed if cluster.gpus_per_job is None else cluster.gpus_per_job,
        options=cluster.options,
        env={"SPECCTL_HOME": paths.home(), "SPECCTL_CACHE": paths.cache()},
        command=[sys.executable, "-P", "-m", "specctl", "internal", "job", task],
    )


def _wait(run: RunFolder, run_id: str) -> None:
    pause, last, silences = 1.0, "", 0
    while True:
        try:
            jobs, silences = slurm.states(_name(run_id)), 0
        except ObstacleError:
            if (silences := silences + 1) > _SILENCES_ALLOWED:
                log.warning("The jobs may be running still. Pick them up: specctl wait %s", run_id)
                raise
        else:
            if not jobs:
                return
            counts = ", ".join(
                f"{n} {state.lower()}" for state, n in Counter(jobs.values()).items()
            )
            done = len(list(run.path.glob(f"boots/*/*/{OUTCOME}")))
            if (now := f"Jobs: {counts}. Measurements done: {done}.") != last:
                log.info(last := now)
                pause = 1.0
        time.sleep(pause)
        pause = min(_LONGEST_PAUSE, pause * 1.15)


@contextmanager
def _cancelling(run: RunFolder, info: RunInfo) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, slurm.Refused):
        if jobs := slurm.states(_name(info.id)):
            slurm.cancel(_name(info.id))
            log.warning("Cancelled Slurm job %s. With --detach, jobs go on alone.", ", ".join(jobs))
        info.status = "interrupted"
        run.save(info)
        raise


def _name(run_id: str) -> str:
    return f"specctl-{run_id}"


def _staging(run_id: str) -> Path:
    return paths.home() / "jobs" / run_id
