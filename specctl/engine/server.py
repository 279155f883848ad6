"""One running vLLM server, from its start until nothing of it is left."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from specctl.common.errors import InputError
from specctl.engine.claims import ledger_on
from specctl.engine.container import start_container
from specctl.engine.gpus import CHOOSING_VARIABLES
from specctl.engine.launch import SUPERVISOR, Handle, Launch
from specctl.engine.log_copy import LogCopy
from specctl.engine.process import start_apptainer, start_process
from specctl.engine.started import Ledger
from specctl.engine.supervise import EXIT, LOG
from specctl.engine.workspace import Workspace, ledger_of
from specctl.lock.folders import hash_content

_STOP_SECONDS = 60


class Server:
    def __init__(self, handle: Handle, folder: Path, log: LogCopy, ledger: Ledger) -> None:
        self._handle, self._folder, self._log, self._ledger = handle, folder, log, ledger

    def is_running(self) -> bool:
        return not (self._folder / EXIT).exists() and self._handle.is_running()

    def processes(self) -> list[psutil.Process]:
        """Empty where they cannot be seen from here, as under a Docker in a virtual machine.

        They are noted as ours, in case both specctl and the supervisor should be killed.
        """
        with suppress(psutil.Error):
            root = psutil.Process(self._handle.pid)
            found = [root, *root.children(recursive=True)]
            if any(SUPERVISOR.name in " ".join(process.cmdline()) for process in found):
                self._ledger.note(process.pid for process in found)
                return found
        return []

    def how_it_ended(self) -> str:
        with suppress(OSError, ValueError):
            status = int((self._folder / EXIT).read_text())
            if status < 0:
                return f"was killed by {signal.Signals(-status).name}"
            return f"exited with status {status}"
        return self._handle.how_it_ended()

    def log(self) -> str:
        """All of it, or of a very long one the parts that matter."""
        self.new_log()
        self.processes()
        return str(self._log.excerpt)

    def new_log(self) -> str:
        """Bring the record's copy of the log up to date: what was added."""
        return self._log.update(self._handle.is_running())

    def expect_prompts(self) -> None:
        """Call it before the first prompt of a dataset is sent."""
        self.new_log()
        self._log.has_prompts = True


@contextmanager
def serving(
    launch: Launch, workspace: Workspace, log_copy: Path, private: bool
) -> Iterator[Server]:
    (launch.folder / LOG).touch()
    (launch.folder / LOG).chmod(0o666)
    # A container's processes are Docker's to end.
    own = [] if launch.engine.kind == "docker" else [ledger_of(workspace.folder)]
    ledger = Ledger([*own, *(ledger_on(gpu, workspace.folder) for gpu in launch.gpus)])
    handle = _start(launch)
    server = Server(handle, launch.folder, LogCopy(launch.folder / LOG, log_copy, private), ledger)
    try:
        ledger.note([handle.pid])
        yield server
    finally:
        workspace.release()  # The supervisor takes this as its signal to stop.
        try:
            _await_end(server)
        except KeyboardInterrupt:  # It is stopping already, and has a container's files to return.
            _await_end(server)
            raise
        finally:
            handle.kill()
            with suppress(OSError):  # A full disk must not hide what is being raised.
                ledger.close()
                server.new_log()


def _await_end(server: Server) -> None:
    deadline = time.monotonic() + _STOP_SECONDS
    while server.is_running() and time.monotonic() < deadline:
        time.sleep(0.05)


def _require_as_locked(inputs: dict[str, Path]) -> None:
    """A file's place is named by its pinned hash, and it may have been edited since."""
    for place, source in inputs.items():
        pinned = re.match(r"files/([0-9a-f]{12})", place)
        if pinned and not hash_content(source).startswith(pinned[1]):
            fix = (
                "Restore it to continue this run, or run `specctl apply` again to measure the new "
                "version."
            )
            raise InputError(f"{source} has changed since the run began.", fix)


def _start(launch: Launch) -> Handle:
    _require_as_locked(launch.inputs)
    if launch.gpus:  # These variables chose the GPUs, and their numbers mean other ones inside.
        env = {k: v for k, v in launch.env.items() if k not in CHOOSING_VARIABLES}
        launch = replace(launch, env=env)
    if launch.engine.kind == "docker":
        return start_container(launch)
    return start_apptainer(launch) if launch.engine.kind == "apptainer" else start_process(launch)
