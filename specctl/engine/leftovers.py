"""What a killed specctl can leave behind, should its supervisor have been killed too."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from specctl.common.errors import ObstacleError
from specctl.engine import started, workspace
from specctl.engine.container import USER_LABEL, WORKSPACE_LABEL, Container
from specctl.engine.daemon import DOCKER_FAILURES, connect
from specctl.engine.supervise import GRACE_SECONDS


@dataclass(frozen=True)
class Leftover:
    description: str
    remove: Callable[[], object]


def leftovers(containers: bool = True) -> list[Leftover]:
    """Only this user's, and only those of a specctl that has ended."""
    dead = [folder for folder in workspace.workspaces() if not workspace.is_live(folder)]
    folders = [Leftover(f"folder {f.parent}", partial(workspace.remove, f)) for f in dead]
    return [*(_containers() if containers else ()), *_processes(dead), *folders]


def _processes(folders: list[Path]) -> Iterator[Leftover]:
    for folder in folders:
        for process in _ours(folder):
            with suppress(psutil.Error):
                description = f"process {process.pid} ({process.name()})"
                yield Leftover(description, partial(_end, process, folder))


def _ours(folder: Path) -> list[psutil.Process]:
    """Those that were noted, and any too young for that: their children, and those that are both
    in the session that we opened and in its folder."""
    ledger = workspace.ledger_of(folder)
    noted, running = started.recorded(ledger), started.still_running(ledger)
    found = []
    for process in psutil.process_iter() if noted else ():
        with suppress(psutil.Error, OSError):
            is_young = os.getsid(process.pid) == next(iter(noted)) and Path(process.cwd()) == folder
            if process.pid in running or is_young:
                found += [process, *process.children(recursive=True)]
    return list(dict.fromkeys(found))


def _end(process: psutil.Process, folder: Path) -> None:
    """A supervisor that still runs is stopping its server in order, and is given the time."""
    ledger = workspace.ledger_of(folder)
    supervisor = next(iter(started.recorded(ledger)), None)
    deadline = time.monotonic() + GRACE_SECONDS + 2
    while supervisor in started.still_running(ledger) and time.monotonic() < deadline:
        time.sleep(0.05)
    if supervisor in started.still_running(ledger):
        with suppress(psutil.NoSuchProcess):
            psutil.Process(supervisor).kill()
    with suppress(psutil.NoSuchProcess):
        process.kill()


def _containers() -> Iterator[Leftover]:
    with suppress(ObstacleError, *DOCKER_FAILURES):
        ours: dict[str, Any] = {"label": f"{USER_LABEL}={os.getuid()}"}
        for found in connect().containers.list(all=True, filters=ours, ignore_removed=True):
            if not workspace.is_live(Path(found.labels[WORKSPACE_LABEL])):
                yield Leftover(f"container {found.name}", Container(found).kill)
