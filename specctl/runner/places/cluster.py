"""A run as jobs on a cluster: all that Slurm and Kubernetes have in common.

Jobs fill the run folder with trials and never touch MLflow. Whichever command waits for them last
ends the run and uploads it.
"""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specctl.analysis.scan import spared
from specctl.common import paths
from specctl.common.errors import ObstacleError, Terminated
from specctl.common.files import files_under, link_or_copy, read_cached, write_json
from specctl.common.findings import Finding
from specctl.common.progress import count, log
from specctl.common.secrets import redact
from specctl.lock.resolved import Resolved
from specctl.planning.matrix import TrialMatrix
from specctl.record.folder import RunFolder, settled_by
from specctl.record.inputs import prompts_folder
from specctl.record.model import RunInfo
from specctl.record.run import Run
from specctl.runner.boot.kit import ServerKit
from specctl.runner.options import RunOptions
from specctl.runner.places.job import SEARCHED, Task
from specctl.runner.places.place import Work
from specctl.runner.preflight import Checked
from specctl.runner.runs import reuse
from specctl.runner.runs.lifecycle import end_run, open_run
from specctl.runner.runs.results import read_run, upload_and_read

_UNITS = "units.json"  # what the run is to measure


class Refused(ObstacleError):
    """The cluster will not run a job, so there is nothing left to wait for."""


@dataclass(kw_only=True)
class Cluster(ABC):
    """A place that runs jobs. `held` are always the secrets that were written into the recipe."""

    detach: bool = False  # Return once the jobs can go on alone.

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Trials are reused only where this is equal."""

    @abstractmethod
    def jobs_as_text(self, checked: Checked, options: RunOptions, work: Work) -> list[str]:
        """What would be submitted, for --dry-run. It needs no cluster."""

    @abstractmethod
    def prepare(self, resolved: Resolved, work: Work, options: RunOptions) -> ServerKit:
        """Check that the cluster answers, then fetch what its jobs cannot fetch themselves."""

    @abstractmethod
    def has_jobs(self, run: RunFolder) -> bool:
        """Whether any of the run's jobs is queued or running."""

    @abstractmethod
    def stage(self, run: RunFolder, task: Task, matrix: TrialMatrix) -> None:
        """Write into the staging folder what `follow` submits."""

    @abstractmethod
    def follow(self, run: RunFolder, held: Mapping[str, str]) -> bool:
        """Submit what is staged, and wait. False if it has detached from jobs that go on."""

    @abstractmethod
    def cancel(self, run: RunFolder) -> None:
        """Remove the run's jobs, and no others."""

    def measure(self, checked: Checked, options: RunOptions, work: Work) -> Run:
        resolved, info = checked.resolved, work.new_run(checked, options, self.identity())
        if earlier := work.done_already(info, options.fresh):
            return earlier
        kit = self.prepare(resolved, work, options)
        with open_run(info, resolved, work.matrix, options.fresh) as (run, info):
            work.on_open(run)
            before = len(run.boots())
            info.status = "submitted"
            run.save(info)
            with self._handling_stops(run, info):
                if not self.has_jobs(run):
                    self.stage(run, _staged_task(run, resolved, kit, work, options), work.matrix)
                if not self.follow(run, kit.secrets):
                    log.info(
                        "The run continues. To collect its results, run: specctl wait %s", info.id
                    )
                    return read_run(run)
            _conclude(run, info)
        return upload_and_read(run, len(run.boots()) - before)

    def pick_up(self, run: RunFolder) -> Run:
        with run.held():
            if (info := run.info()).status == "submitted":
                with self._handling_stops(run, info):
                    self.follow(run, {})
                _conclude(run, info)
        return upload_and_read(run, boots=0)

    @contextmanager
    def _handling_stops(self, run: RunFolder, info: RunInfo) -> Iterator[None]:
        """Only Ctrl-C cancels jobs: a dropped connection must not cost a place in the queue."""
        try:
            yield
        except Terminated:
            log.warning(
                "The jobs continue. To collect their results, run: specctl wait %s", info.id
            )
            raise
        except (KeyboardInterrupt, Refused) as stop:
            if isinstance(stop, KeyboardInterrupt):
                self.cancel(run)
            info.status = "interrupted"
            run.save(info)
            raise


def staging(run_id: str) -> Path:
    """A private folder for what a run's jobs need beyond its record. It goes when the run ends."""
    return paths.home() / "jobs" / run_id


def job_name(run_id: str) -> str:
    return f"specctl-{run_id}"


def has_work_left(run: RunFolder, task: Task, matrix: TrialMatrix) -> bool:
    if task.budget:
        return not (staging(run.path.name) / SEARCHED).is_file()
    return bool(reuse.boots_left(matrix, run))


def _staged_task(
    run: RunFolder, resolved: Resolved, kit: ServerKit, work: Work, options: RunOptions
) -> Task:
    folder = staging(run.path.name)
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    (run.path / "jobs").mkdir(exist_ok=True)
    write_json(folder / _UNITS, sorted(work.matrix.units))
    shutil.rmtree(original := folder / "original", ignore_errors=True)
    if work.original:
        for file in files_under(work.original / "boots"):
            link_or_copy(file, original / file.relative_to(work.original))
    return Task(
        kit=kit,
        run=run.path,
        prompts=prompts_folder(resolved, run.path, folder),
        settings=work.matrix.settings,
        rounds=work.matrix.rounds,
        parallel=options.parallel,
        budget=work.budget,
        original=original if work.original else None,
    )


def _conclude(run: RunFolder, info: RunInfo) -> None:
    """End the run if every trial has had its turn."""
    searched, staged = staging(info.id) / SEARCHED, read_cached(staging(info.id) / _UNITS)
    matrix = TrialMatrix.of(run.lock())
    unneeded = spared(matrix, run.measurements(with_scans=True))
    units = {tuple(unit) for unit in staged or matrix.units if unit[0] not in unneeded}
    missing = units - settled_by(run.measurements())
    if searched.is_file():
        info.findings += map(Finding.model_validate, json.loads(searched.read_bytes()))
    elif missing or info.kind == "tune":
        info.status = "interrupted"
        run.save(info)
        left = "the search" if info.kind == "tune" else count(len(missing), "measurement")
        raise ObstacleError(
            f"The jobs ended with {left} left. They were cancelled, ran out of time, or could "
            f"not start.{_last_words(run)}",
            f"Their logs are in {run.path / 'jobs'}. The same command submits the rest.",
        )
    end_run(run, info)
    shutil.rmtree(staging(info.id), ignore_errors=True)


def _last_words(run: RunFolder) -> str:
    """The error on which one of the latest submission's jobs ended."""
    first = staging(run.path.name) / _UNITS
    since = first.stat().st_mtime if first.is_file() else 0
    logs = [file for file in run.path.glob("jobs/*.log") if file.stat().st_mtime >= since]
    for file in sorted(logs, reverse=True):
        lines = redact(file.read_text(errors="replace")).splitlines()[-4:]
        for place, line in enumerate(lines):
            if "error" in line.lower():
                return f" Job {file.stem} said:\n  " + "\n  ".join(lines[place:])
    return ""
