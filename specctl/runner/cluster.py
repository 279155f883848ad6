"""A run as Slurm jobs. They write to the shared run folder; MLflow hears of it at the end."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from specctl.common import paths
from specctl.common.errors import ObstacleError
from specctl.common.files import write_json, write_text
from specctl.common.model import Model
from specctl.common.progress import count, log
from specctl.engine.machine import read_machine
from specctl.plan.settings import Setting
from specctl.record.folder import OUTCOME, RunFolder
from specctl.record.model import RunInfo
from specctl.record.results import Run
from specctl.render.templates import render
from specctl.runner import finishing, slurm
from specctl.runner.call import Call
from specctl.runner.job import Job
from specctl.runner.session import Placing, session, usable_gpus
from specctl.runner.slurm import SlurmSettings
from specctl.runner.sweep import Sweep

_LONGEST_PAUSE = 30  # Polling more often is unkind to a busy controller.
_SILENCES_ALLOWED = 5


class Task(Model):
    job: Job
    settings: list[Setting]
    parallel: bool


def scripts(call: Call, cluster: SlurmSettings) -> list[str]:
    """What would be submitted for a new run."""
    done = call.reusable()
    parts = [part for part in call.sweep.split(cluster.settings_per_job) if part.boots(done)]
    return [_script(call, cluster, part, "RUN", number) for number, part in enumerate(parts, 1)]


def run_on_cluster(call: Call, cluster: SlurmSettings, detach: bool) -> Run:
    slurm.states("specctl")  # Is Slurm there, before anything is downloaded?
    job_for = call.fetch()
    with call.open_run() as (run, info):
        before = len(run.boots())
        info.status = "submitted"
        run.save(info)
        with _cancelling(run, info):
            if not slurm.states(_name(info.id)):
                staging = _staging(info.id)
                staging.mkdir(parents=True, exist_ok=True, mode=0o700)
                _submit(call, cluster, run, job_for(run, staging))
            if detach and slurm.states(_name(info.id)):
                log.info(
                    "The jobs go on without us. Pick the run up with: specctl wait %s", info.id
                )
                return finishing.read_run(run)
        _gather(run, info)
    return finishing.deliver(run, len(run.boots()) - before)


def pick_up(run: RunFolder) -> Run:
    with run.held():
        if (info := run.info()).status == "submitted":
            _gather(run, info)
    return finishing.deliver(run, boots=0)


def _gather(run: RunFolder, info: RunInfo) -> None:
    """Wait for the run's jobs, then conclude it if every trial has had its turn."""
    with _cancelling(run, info):
        _wait(run, info.id)
    tried = {measurement.unit for measurement in run.measurements()}
    if missing := Sweep.of(run.lock()).units - tried:
        info.status = "interrupted"
        run.save(info)
        raise ObstacleError(
            f"the jobs ended with {count(len(missing), 'measurement')} left: they were cancelled, "
            "ran out of time, or could not start",
            f"Their logs are in {run.path / 'jobs'}. The same `apply` submits what is left.",
        )
    finishing.conclude(run, info)
    shutil.rmtree(_staging(info.id), ignore_errors=True)


def work(task_file: Path) -> None:
    """A job's whole life. If it is requeued, it finds for itself what is left."""
    task = Task.model_validate_json(task_file.read_bytes())
    job, whole = task.job, Sweep.of(task.job.folder.lock())
    sweep = Sweep(whole.lock, task.settings, whole.workloads, whole.rounds)
    machine = read_machine(job.engine.platform, job.engine.kind == "process")
    gpus = usable_gpus(machine, job.engine.platform, Placing(), sweep.gpus, {})
    if job.engine.kind == "docker":
        from specctl.engine.images import ensure_image

        ensure_image(job.engine.location, offline=False)
    with session(job, machine, gpus, sweep.gpus, task.parallel) as here:
        here.run(sweep.boots_left(job.folder))


def _submit(call: Call, cluster: SlurmSettings, run: RunFolder, job: Job) -> None:
    run_id = run.path.name
    (run.path / "jobs").mkdir(exist_ok=True)
    for number, part in enumerate(call.sweep.split(cluster.settings_per_job), 1):
        if part.boots_left(run):
            task = Task(job=job, settings=part.settings, parallel=call.options.placing.parallel)
            write_json(_staging(run_id) / f"{number}.json", task.to_json())
            script = _staging(run_id) / f"{number}.sbatch"
            write_text(script, _script(call, cluster, part, run_id, number))
            labels = ", ".join(setting.label for setting in part.settings)
            log.info("Submitted job %s: %s", slurm.submit(script, job.secrets), labels)


def _script(call: Call, cluster: SlurmSettings, part: Sweep, run_id: str, number: int) -> str:
    needed = 0 if call.resolved.engine.platform == "cpu" else part.gpus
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
