"""vLLM as a process on this machine: an installed one, or an image under Apptainer."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from specctl.common.errors import ObstacleError
from specctl.engine import inherited
from specctl.engine import launch as launching
from specctl.engine.compile_cache import host_cache_env
from specctl.engine.gpus import ROCR_VISIBLE, VISIBILITY_VARIABLES, visibility
from specctl.engine.launch import Launch
from specctl.engine.supervise import LOG


class Process:
    def __init__(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        with (folder / LOG).open("ab") as log:
            # A session of its own: Ctrl-C reaches specctl alone, which then stops it in order.
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def is_running(self) -> bool:
        # It is left unreaped until `kill`, so that its id cannot pass to another process.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return self._process.returncode is None and not os.waitid(
            os.P_PID, self._process.pid, flags
        )

    def how_it_ended(self) -> str:
        return "has stopped"

    def kill(self) -> None:
        if self._process.returncode is None:
            # A worker may have left the group, and would be lost with the supervisor.
            for descendant in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    descendant.kill()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def start_process(launch: Launch) -> Process:
    for place, source in launch.inputs.items():
        (launch.folder / place).parent.mkdir(exist_ok=True)
        (launch.folder / place).symlink_to(source)
    executable = Path(launch.engine.location)
    # vLLM runs tools such as ninja from its own environment.
    path = os.pathsep.join((str(executable.parent), os.environ.get("PATH", "")))
    shell = inherited.allowed() if launch.engine.in_pod else inherited.passed_on(executable)
    _name_what_is_left_out({*os.environ} - {*shell, *launch.env}, launch.folder)
    env = {**_for_its_gpus(shell, launch), "PATH": path, **launch.env, **visibility(launch.gpus)}
    env |= host_cache_env(env, launch.cache_folder)
    supervisor = [sys.executable, "-I", "-S", str(launching.SUPERVISOR)]
    return Process([*supervisor, str(executable), *launch.argv[1:]], env, launch.folder)


def start_apptainer(launch: Launch) -> Process:
    # No --rocm: it puts the host's ROCm libraries over the image's, and /dev is shared anyway.
    gpu = ["--nv"] if launch.engine.platform == "cuda" else []
    command = [
        apptainer(),
        "exec",
        "--cleanenv",
        "--no-eval",
        "--no-privs",
        "--no-mount",
        "home,cwd",
    ]
    command += ["--pwd", launching.WORKDIR, *gpu]
    for mount in launching.container_mounts(launch):
        source = str(mount.source).replace('"', '""')
        access = ",ro" if mount.read_only else ""
        command += ["--mount", f'type=bind,"src={source}",dst={mount.target}{access}']
    # The image is read-only, so whatever is written under HOME goes to the cache.
    inside = ["env", f"HOME={launching.CACHE}", *launching.container_command(launch)]
    granted = {name: os.environ[name] for name in (ROCR_VISIBLE,) if name in os.environ}
    variables = {**launching.container_env(launch), **granted, **visibility(launch.gpus)}
    passed = {f"APPTAINERENV_{name}": value for name, value in variables.items()}
    env = {**_for_its_gpus(inherited.allowed(), launch), **passed}
    return Process([*command, launch.engine.location, *inside], env, launch.folder)


def apptainer() -> str:
    if found := shutil.which("apptainer"):
        return found
    raise ObstacleError("`apptainer` is not on PATH.", "Load its module, or use --runtime docker.")


def _for_its_gpus(variables: dict[str, str], launch: Launch) -> dict[str, str]:
    replaced = VISIBILITY_VARIABLES if launch.gpus else ()
    return {name: value for name, value in variables.items() if name not in replaced}


def _name_what_is_left_out(names: set[str], folder: Path) -> None:
    how = "To pass one on, write `NAME: ${NAME}` under `env`."
    with (folder / LOG).open("a", errors="replace") as log:
        log.write(
            f"WARNING specctl: these variables are not passed on: {' '.join(sorted(names))}. "
            f"{how}\n"
        )
