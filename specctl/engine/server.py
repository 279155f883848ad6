"""One running vLLM server, from its start until nothing of it is left."""

import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from specctl.common.secrets import redact
from specctl.engine.container import start_container
from specctl.engine.gpus import CHOOSING_VARIABLES
from specctl.engine.launch import SUPERVISOR, Handle, Launch
from specctl.engine.process import start_apptainer, start_process
from specctl.engine.supervise import EXIT, LOG
from specctl.engine.workspace import Workspace

_STOP_SECONDS = 60
_REQUEST_MARKS = (
    "Received request",
    "Generated response",
    "prompt_token_ids",
    "prompt: ",
    "'messages'",
)
# Parsers and grammars quote what they cannot read.
_READS_ANSWERS = re.compile(r"\[(\w*parser\w*|backend_\w+)\.py:\d+\]|tool call|\b(Call|Constant)\(")


class Server:
    def __init__(self, handle: Handle, folder: Path, log_copy: Path, private: bool) -> None:
        self._handle, self._folder, self._log_copy = handle, folder, log_copy
        self._private = private
        self._copied = 0

    def is_running(self) -> bool:
        return not (self._folder / EXIT).exists() and self._handle.is_running()

    def processes(self) -> list[psutil.Process]:
        """Empty where they cannot be seen from here, as under a Docker in a virtual machine."""
        with suppress(psutil.Error):
            root = psutil.Process(self._handle.pid)
            found = [root, *root.children(recursive=True)]
            if any(SUPERVISOR.name in " ".join(process.cmdline()) for process in found):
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
        self.new_log()
        return self._log_copy.read_text(errors="replace")

    def new_log(self) -> str:
        """Bring the record's copy of the log up to date, with secrets masked: what was added."""
        with (self._folder / LOG).open("rb") as source, self._log_copy.open("ab") as copy:
            source.seek(self._copied)
            new = source.read()
            if self._handle.is_running():  # A secret may be half written.
                new = new[: new.rfind(b"\n") + 1]
            self._copied += len(new)
            lines = redact(new.decode(errors="replace")).splitlines(keepends=True)
            kept = "".join(x for x in lines if not (self._private and _quotes_a_request(x)))
            copy.write(kept.encode())
        return kept


@contextmanager
def serving(
    launch: Launch, workspace: Workspace, log_copy: Path, private: bool
) -> Iterator[Server]:
    (launch.folder / LOG).touch()
    (launch.folder / LOG).chmod(0o666)
    handle = _start(launch)
    server = Server(handle, launch.folder, log_copy, private)
    try:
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
                server.log()


def _await_end(server: Server) -> None:
    deadline = time.monotonic() + _STOP_SECONDS
    while server.is_running() and time.monotonic() < deadline:
        time.sleep(0.05)


def _start(launch: Launch) -> Handle:
    if launch.gpus:  # These variables chose the GPUs, and their numbers mean other ones inside.
        env = {k: v for k, v in launch.env.items() if k not in CHOOSING_VARIABLES}
        launch = replace(launch, env=env)
    if launch.engine.kind == "docker":
        return start_container(launch)
    return start_apptainer(launch) if launch.engine.kind == "apptainer" else start_process(launch)


def _quotes_a_request(line: str) -> bool:
    return any(mark in line for mark in _REQUEST_MARKS) or bool(_READS_ANSWERS.search(line))
