"""Letting specctl's load client and `vllm bench serve` drive one and the same server."""

import os
import socket
import socketserver
import tempfile
import threading
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from specctl.engine.environments import cpu_env
from specctl.measure.client import Client
from specctl.measure.passes import timed_pass
from specctl.plan.settings import Workload
from specctl.recipe.model import Load


def workload(prompts, max_tokens, concurrency):
    load = Load(max_tokens=max_tokens).model_dump(exclude={"rounds"})
    own = {"prompts": prompts, "concurrency": concurrency, "temperature": 0}
    return Workload(dataset="benchmark", prompts_sha256=None, **load | own)


def our_pass(unix_socket, texts, max_tokens, concurrency):
    prompts = [[{"role": "user", "content": text}] for text in texts]
    with Client(unix_socket) as client:
        return timed_pass(client, workload(len(texts), max_tokens, concurrency), prompts, 1)[0]


@contextmanager
def unix_bridge(port):
    """A Unix socket that leads to a port on loopback: our client speaks only to the former."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Bridge(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                threading.Thread(target=pump, args=(self.request, far), daemon=True).start()
                pump(far, self.request)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bridge.sock")
        with socketserver.ThreadingUnixStreamServer(str(path), Bridge) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield path
            server.shutdown()


def bench_env(folder):
    """vLLM's benchmark tools need pandas, which the CPU engine lacks: lend them ours."""
    lent = folder / "lent"
    lent.mkdir(exist_ok=True)
    for name in ("pandas", "dateutil"):
        if not (lent / name).exists():
            (lent / name).symlink_to(Path(find_spec(name).origin).parent)
    quiet = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "HF_HUB_OFFLINE": "1"}
    return os.environ | cpu_env(eager=True) | quiet | {"PYTHONPATH": str(lent)}
