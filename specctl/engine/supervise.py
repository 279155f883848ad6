"""Run a server for as long as specctl holds the lease in the current folder.

    python supervise.py [--hand-back FOLDER] COMMAND...

The kernel frees the lease however specctl ends, so no server outlives it. This file runs under
an image's own Python, so it uses the standard library alone.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

LEASE, LOG, EXIT = "lease", "server.log", "exit"
CACHE_ROOT, CACHE_OF_N = "VLLM_CACHE_ROOT", "specctl-n"

GRACE_SECONDS = 8
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def main(arguments: list[str]) -> None:
    hand_back = []
    if arguments[0] == "--hand-back":
        hand_back, arguments = [arguments[1], "."], arguments[2:]
        os.umask(0)  # The user outside the container must be able to use the socket.
        _keep_bytecode(hand_back[0])
    _share_model_facts(Path(os.environ.get(CACHE_ROOT, "")))
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Workers that lose their parent become ours.
    status: int | None = 127
    with Path(LEASE).open() as lease, Path(LOG).open("ab", buffering=0) as log:
        try:
            server = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
            )
        except OSError as failure:
            log.write(f"OSError: cannot run {arguments[0]}: {failure.strerror}\n".encode())
        else:
            while server.poll() is None and not signals and _is_held(lease.fileno()):
                time.sleep(0.05)
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(GRACE_SECONDS)
            status = server.returncode
            _kill_descendants()
    for folder in hand_back:
        _hand_back(folder)
    with suppress(OSError):
        Path(EXIT).write_text(str(status))


def _keep_bytecode(cache: str) -> None:
    """vLLM's images have none, and what a container compiles is lost with it.

    The prefix hides an image's own bytecode, so an image that has some is left alone.
    """
    spec = find_spec("vllm")
    if not (spec and spec.origin) or os.environ.get("PYTHONDONTWRITEBYTECODE"):
        return
    if not any(Path(spec.origin).parent.glob("entrypoints/cli/__pycache__/*")):
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{cache}/bytecode")


def _share_model_facts(root: Path) -> None:
    """vLLM starts a Python to inspect each model class, and keys the result by its source."""
    with suppress(OSError):
        if root.name.startswith(CACHE_OF_N) and (root.parent / "modelinfos").is_dir():
            root.mkdir(exist_ok=True)
            (root / "modelinfos").symlink_to("../modelinfos")


def _is_held(lease: int) -> bool:
    try:
        fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _kill_descendants() -> None:
    while children := _children():
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def _hand_back(folder: str) -> None:
    """Leave nothing that the owner of the lease cannot delete."""
    owner = Path(LEASE).stat()
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            path = Path(parent, name)
            try:
                os.lchown(path, owner.st_uid, owner.st_gid)
            except OSError:  # The image's user is not root.
                with suppress(OSError):
                    if not path.is_symlink():
                        path.chmod(0o777)


if __name__ == "__main__":
    main(sys.argv[1:])
