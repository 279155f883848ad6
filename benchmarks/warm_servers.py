"""Boots side by side, which later commands borrow, so that one boot answers many questions.

    python -m benchmarks.warm_servers start FOLDER RECIPE...
    python -m benchmarks.warm_servers borrow FOLDER apply RECIPE

`start` keeps the recipes' servers until FOLDER/ready is deleted, so the recipes must cap their
memory: on a GPU, with both `kv_cache_memory_bytes` and a low `gpu_memory_utilization`. `borrow`
runs a specctl command that gets those servers in place of its own boots. A server is known by its
speculative config alone, so the other flags are those of the first recipe.
"""

import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from specctl import cli
from specctl.common import paths
from specctl.common.files import hash_data
from specctl.engine.launch import Launch
from specctl.engine.log_copy import LogCopy
from specctl.engine.server import Server, serving
from specctl.engine.started import Ledger
from specctl.engine.supervise import LOG
from specctl.engine.workspace import Workspace
from specctl.lock.build import Purpose
from specctl.measure.client import Client
from specctl.measure.scan import STEP_LOG
from specctl.planning.command import SOCKET
from specctl.planning.scans import PLUGIN
from specctl.registry.sources import open_source
from specctl.runner.boot.kit import fetch_kit
from specctl.runner.options import RunOptions
from specctl.runner.preflight import ready_to_run
from specctl.runner.preview import preview


def home_of(folder, argv):
    """A link to the private folder of the server that this command line would start."""
    return Path(folder, hash_data(argv[-1])[:8] if "--speculative-config" in argv else "baseline")


def start(folder, *recipes):
    (folder := Path(folder).absolute()).mkdir()
    began, servers = time.monotonic(), {}
    with ExitStack() as stack:
        for recipe in recipes:
            checked = ready_to_run(open_source(recipe, []), Purpose(False), False, False)
            kit = fetch_kit(checked.resolved, RunOptions())
            for boot in preview(checked, RunOptions(fresh=True)).boots:
                if boot.awaits_scan or (home := home_of(folder, boot.argv)) in servers:
                    continue
                place = stack.enter_context(Workspace("warm"))
                home.symlink_to(place.folder)
                inputs = {at: kit.inputs[name] for at, name in boot.inputs.items()}
                inputs[PLUGIN] = paths.bundled("containers") / PLUGIN
                launch = Launch(kit.engine, boot.argv, boot.env, inputs, place.folder, [])
                log = home.with_suffix(".log")
                servers[home] = stack.enter_context(serving(launch, place, log, False))
                print(home.name, *boot.argv, flush=True)
        for home, server in servers.items():
            with Client(home / SOCKET) as client:
                while server.is_running() and not client.is_healthy():
                    time.sleep(0.5)
            server.log()
            (home / "pid").write_text(str(server.processes()[0].pid if server.is_running() else 0))
            state = "ready" if server.is_running() else server.how_it_ended()
            print(f"{home.name}: {state} after {time.monotonic() - began:.0f} s", flush=True)
        (folder / "ready").touch()
        while (folder / "ready").exists():
            time.sleep(0.5)


def borrow(folder, *arguments):
    @contextmanager
    def lend(launch, place, log_copy, private):
        home = home_of(folder, launch.argv).resolve(strict=True)
        for name in (SOCKET, STEP_LOG):
            (place.folder / name).symlink_to(home / name)
        process = SimpleNamespace(pid=int((home / "pid").read_text()), is_running=lambda: True)
        yield Server(process, home, LogCopy(home / LOG, log_copy, private), Ledger([]))

    with (
        patch("specctl.runner.boot.carry_out.serving", lend),
        patch("specctl.runner.boot.carry_out.is_busy", lambda use: False),
        patch("specctl.runner.places.local.require_accepted"),
    ):
        return cli.run(list(arguments))


if __name__ == "__main__":
    sys.exit({"start": start, "borrow": borrow}[sys.argv[1]](*sys.argv[2:]))
