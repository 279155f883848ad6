"""What a killed specctl can leave behind, should its supervisor have been killed too."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from specctl.common.errors import ObstacleError
from specctl.engine import workspace
from specctl.engine.container import USER_LABEL, WORKSPACE_LABEL, Container
from specctl.engine.daemon import DOCKER_FAILURES, connect


@dataclass(frozen=True)
class Leftover:
    description: str
    remove: Callable[[], object]


def leftovers(containers: bool = True) -> list[Leftover]:
    """Only this user's, and only those whose owner no longer holds its lease."""
    dead = [folder for folder in workspace.workspaces() if not workspace.is_live(folder)]
    folders = [Leftover(f"folder {f.parent}", partial(workspace.remove, f)) for f in dead]
    return [*(_containers() if containers else ()), *_processes(dead), *folders]


def _processes(folders: list[Path]) -> Iterator[Leftover]:
    """vLLM's workers rename themselves and overwrite their environment, but keep their folder.
    A terminal marks a person who is looking around in it."""
    for process in psutil.process_iter(["cwd", "name", "terminal"]) if folders else ():
        info = process.info
        if info["cwd"] and Path(info["cwd"]) in folders and not info["terminal"]:
            yield Leftover(f"process {process.pid} ({info['name']})", partial(_kill, process))


def _kill(process: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        process.kill()


def _containers() -> Iterator[Leftover]:
    with suppress(ObstacleError, *DOCKER_FAILURES):
        ours: dict[str, Any] = {"label": f"{USER_LABEL}={os.getuid()}"}
        for found in connect().containers.list(all=True, filters=ours, ignore_removed=True):
            if not workspace.is_live(Path(found.labels[WORKSPACE_LABEL])):
                yield Leftover(f"container {found.name}", Container(found).kill)
