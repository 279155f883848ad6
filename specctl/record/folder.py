"""Reading and writing one run's folder."""

import fcntl
import gzip
import json
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import ValidationError

from specctl.common.errors import InputError, ObstacleError
from specctl.common.files import replacing, write_json, write_text
from specctl.common.findings import error
from specctl.common.model import Model
from specctl.common.secrets import cleared
from specctl.experiment.samples import Answer, Pass, Samples
from specctl.formats import Migrations, runs
from specctl.lock.model import Lock
from specctl.planning.boots import Unit
from specctl.record.model import BootRecord, Outcome, RunInfo

M = TypeVar("M", bound=Model)
T = TypeVar("T")

INFO, RECIPE, LOCK = "run.json", "recipe.yaml", "lock.yaml"
CATEGORIES = "categories.json"
RESULTS, REPORT = "results.json", "report.html"
BOOT, LOG, OUTCOME = "boot.json", "server.log", "outcome.json"

GREEDY_PASS = 0  # the number under which the untimed greedy answers are kept

_NOT_AS_WRITTEN = (ValueError, KeyError, TypeError, AttributeError, OverflowError)


class RunBusy(ObstacleError):
    """Another process is writing this run."""


class Categories(Model):
    """Kept apart from the prompts and the samples, so that another split measures nothing anew."""

    of_dataset: dict[str, list[str | None]]  # one for each prompt


@dataclass(frozen=True)
class Measurement:
    """One boot on one workload."""

    boot: BootRecord
    outcome: Outcome
    passes: list[Pass]
    folder: Path
    categories: Sequence[str | None] = ()  # of its prompts, if any has one

    @property
    def unit(self) -> Unit:
        return (self.boot.setting.key, self.outcome.workload.key, self.boot.round)

    @property
    def settles(self) -> list[Unit]:
        """Its own unit, and the points beyond it if its curve ended here."""
        setting, own, number = self.unit
        return [(setting, key, number) for key in (own, *self.outcome.unneeded)]

    @cached_property
    def samples(self) -> Samples:
        speculates = not self.boot.setting.is_baseline or bool(self.boot.readback.n)
        return Samples(self.passes, speculates, self.outcome.workload.concurrency)

    def first_token_ids(self) -> list["array[int]"]:
        """Of the answers that were checked. Empty for a private run, or if one held a secret."""
        number = GREEDY_PASS if self.outcome.greedy_hashes else 1
        rows = [
            *self.answers(number, lambda r: None if r.get("masked") else array("i", r["token_ids"]))
        ]
        return [] if None in rows else [row for row in rows if row is not None]

    def answers(self, number: int, convert: Callable[[dict[str, Any]], T]) -> Iterator[T]:
        """The stored answers of one pass. A private run has none."""
        path = self.folder / f"pass-{number}.jsonl.gz"
        if not path.is_file():
            return
        if not path.stat().st_size:
            raise _damaged(path, "it is empty")
        try:
            with gzip.open(path, "rt", encoding="utf-8") as file:
                yield from map(convert, map(json.loads, file))
        except (OSError, EOFError, zlib.error, *_NOT_AS_WRITTEN):
            raise _damaged(path, "its answers are damaged") from None


def settled_by(measurements: Iterable[Measurement]) -> set[Unit]:
    return {unit for measured in measurements for unit in measured.settles}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    def info(self) -> RunInfo:
        info = _read(self.path / INFO, RunInfo, runs.RUN)
        if info.status == "running" and not self.is_held():
            info = _read(self.path / INFO, RunInfo, runs.RUN)  # It may have ended in between.
            info.status = "interrupted" if info.status == "running" else info.status
        return info

    def save(self, info: RunInfo) -> None:
        write_json(self.path / INFO, info.to_json())

    def lock(self) -> Lock:
        lock = Lock.read(self.path / LOCK)
        if lock.slo is None and (self.path / INFO).is_file():
            lock.slo = _read(self.path / INFO, RunInfo, runs.RUN).slo
        return lock

    def boot_folder(self, boot: BootRecord) -> Path:
        return self.path / "boots" / boot.id

    def boots(self) -> list[BootRecord]:
        """One for each server that was started."""
        return [b for b in self.boot_records() if not b.scan or b.setting.n == b.scan[-1]]

    def boot_records(self) -> list[BootRecord]:
        boots = [_read(path, BootRecord, runs.BOOT) for path in self.path.glob(f"boots/*/{BOOT}")]
        return sorted(boots, key=lambda boot: boot.started)

    def save_boot(self, boot: BootRecord) -> None:
        write_json(self.boot_folder(boot) / BOOT, boot.to_json())

    def measurements(self, with_scans: bool = False) -> list[Measurement]:
        """Those that were carried through, oldest first. No verdict may rest on a scan's."""
        measurements = [
            _measurement(boot, path.parent)
            for boot in self.boot_records()
            if with_scans or not boot.scan
            for path in sorted(self.boot_folder(boot).glob(f"*/{OUTCOME}"))
        ]
        if not (self.path / CATEGORIES).is_file():
            return measurements
        labels = _read(self.path / CATEGORIES, Categories, Migrations()).of_dataset
        return [
            replace(one, categories=labels.get(workload.dataset, [])[: workload.prompts])
            for one in measurements
            for workload in [one.outcome.workload]
        ]

    def set_aside_damaged(self) -> list[Path]:
        """Makes each boot or trial that cannot be read count as unfinished. Deletes nothing."""
        marked = []
        for path in self.path.glob(f"boots/*/{BOOT}"):
            try:
                boot = _read(path, BootRecord, runs.BOOT)
            except InputError:
                marked.append(path)
                continue
            for outcome in path.parent.glob(f"*/{OUTCOME}"):
                try:
                    _measurement(boot, outcome.parent).first_token_ids()
                except InputError:
                    marked.append(outcome)
        return [path.rename(path.with_suffix(".damaged")).parent for path in marked]

    @contextmanager
    def held(self) -> Iterator[None]:
        """Be the run's one writer. The kernel lets go however the process ends."""
        lock = FileLock(self.path / ".held", preserve_lock_file=True)
        try:
            acquired = lock.acquire(timeout=0.25)  # A reader's look takes it for an instant.
        except Timeout:
            raise RunBusy(
                f"Another specctl process is using run {self.path.name}.", "Wait for it to end."
            ) from None
        with acquired:
            yield

    def is_held(self) -> bool:
        try:
            with (self.path / ".held").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as failure:
            return isinstance(failure, BlockingIOError)
        return False


def save_pass(folder: Path, number: int, timed: Pass, answers: Sequence[Answer] | None) -> None:
    """`answers` is None in a private run, which keeps only the hashes in `timed`."""
    if answers is not None:
        save_answers(folder, number, answers)
    write_text(folder / f"pass-{number}.json", timed.model_dump_json())


def save_answers(folder: Path, number: int, answers: Sequence[Answer]) -> None:
    path = folder / f"pass-{number}.jsonl.gz"
    with replacing(path) as raw, gzip.GzipFile("", "wb", 1, raw, 0) as file:
        for answer in answers:
            row = {
                "text": answer.text,
                "token_ids": answer.token_ids.tolist(),
                "prompt_tokens": len(answer.prompt_ids) or None,
                "finish_reason": answer.finish_reason,
                "error": answer.error,
                **({"tool_calls": answer.tool_calls} if answer.tool_calls else {}),
            }
            file.write(_answer_line(row).encode() + b"\n")


def _answer_line(row: dict[str, Any]) -> str:
    line = json.dumps(row, separators=(",", ":"))
    if cleared(line) == line:
        return line
    return cleared(json.dumps(row | {"token_ids": [], "masked": True}))  # The ids spell it too.


def _measurement(boot: BootRecord, folder: Path) -> Measurement:
    """A trial that has lost passes has failed: what is left is not what was measured."""
    outcome, passes = _read(folder / OUTCOME, Outcome, runs.OUTCOME), _passes(folder)
    measured = outcome.passes or 1
    if outcome.ok and len(passes) < measured:
        message = f"Only {len(passes)} of its {measured} passes are in {folder}."
        outcome.ok = False
        outcome.findings.insert(0, error("file-missing", message, "Apply the recipe again."))
    return Measurement(boot, outcome, passes, folder)


def _passes(folder: Path) -> list[Pass]:
    paths = sorted(folder.glob("pass-*.json"), key=lambda path: (len(path.name), path.name))
    return [_read(path, Pass, runs.PASS) for path in paths]


def _read(path: Path, model: type[M], migrations: Migrations) -> M:
    try:
        data = json.loads(path.read_bytes())
        migrations.apply(data, path)
        return model.model_validate(data)
    except (OSError, ValueError, TypeError) as failure:
        reason = "its content is not valid" if isinstance(failure, ValidationError) else failure
        raise _damaged(path, reason) from None


def _damaged(path: Path, reason: object) -> InputError:
    fix = (
        "Restore the file. If an MLflow server has the run, move this copy away to fetch that one."
    )
    return InputError(f"specctl cannot read {path}: {reason}", fix)
