"""Letting specctl's load client and `vllm bench serve` drive one and the same server."""

import os
import socket
import socketserver
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from specctl.engine.environments import cpu_env
from specctl.engine.interference import probe_seconds
from specctl.engine.launch import Engine, Launch
from specctl.engine.server import serving
from specctl.engine.workspace import Workspace
from specctl.experiment.pacing import PassPlan
from specctl.experiment.request import Request
from specctl.experiment.setting import SERVED_NAME
from specctl.experiment.workload import Workload
from specctl.measure.client import Client
from specctl.measure.passes import timed_pass
from specctl.recipe.load import Load
from tests.support import answers

QUIET = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def workload(prompts, max_tokens, concurrency):
    load = Load(max_tokens=max_tokens).model_dump(exclude={"rounds", "survey"})
    own = {
        "prompts": prompts,
        "concurrency": concurrency,
        "temperature": 0,
        "repeats": 3,
        "drain": True,
    }
    return Workload(dataset="benchmark", prompts_sha256=None, **load | own)


def our_pass(unix_socket, texts, max_tokens, concurrency):
    prompts = [Request([{"role": "user", "content": text}]) for text in texts]
    with Client(unix_socket) as client:
        return timed_pass(client, PassPlan(workload(len(texts), max_tokens, concurrency), prompts))[
            0
        ]


@contextmanager
def probing():
    """A list that gets the time of specctl's probe of the host's CPU every second."""
    probes, ended = [], threading.Event()

    def probe():
        while not ended.wait(1):
            probes.append(probe_seconds())

    threading.Thread(target=probe, daemon=True).start()
    try:
        yield probes
    finally:
        ended.set()


@contextmanager
def supervised_vllm(command, port):
    """A healthy server on a loopback port. Its KV cache is capped, and it ends when we do."""
    with Workspace("boot") as place, tempfile.TemporaryDirectory() as logs:
        engine = Engine(kind="process", location=str(command[0]))
        launch = Launch(
            engine, command, cpu_env({"enforce_eager": True}) | QUIET, {}, place.folder, []
        )
        with serving(launch, place, Path(logs, "server.log"), private=False) as server:
            while not answers(f"http://127.0.0.1:{port}/health"):
                assert server.is_running(), server.log()
                time.sleep(0.2)
            yield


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
                far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(target=pump, args=(self.request, far), daemon=True).start()
                pump(far, self.request)

    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/bridge.sock", Bridge) as server,
    ):
        server.daemon_threads = True
        server.socket.listen(1024)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Path(server.server_address)
        server.shutdown()


def bench_serve(vllm, port, tokenizer, prompts_file, prompts, max_tokens, concurrency):
    """The command line of `vllm bench serve`, for the requests that specctl would send."""
    command = [vllm, "bench", "serve", "--backend", "openai-chat", "--disable-tqdm"]
    command += ["--endpoint", "/v1/chat/completions", "--port", port, "--model", SERVED_NAME]
    command += ["--tokenizer", tokenizer, "--dataset-name", "custom", "--skip-chat-template"]
    command += ["--dataset-path", prompts_file, "--custom-output-len", max_tokens]
    command += ["--num-prompts", prompts, "--max-concurrency", concurrency, "--temperature", 0]
    return list(map(str, [*command, "--disable-shuffle"]))


def bench_env(folder):
    return with_pandas(folder) | cpu_env({"enforce_eager": True}) | QUIET


def with_pandas(folder):
    """vLLM's benchmark tools need pandas, which the CPU engine lacks: lend them ours."""
    lent = folder / "lent"
    lent.mkdir(exist_ok=True)
    for name in ("pandas", "dateutil"):
        if not (lent / name).exists():
            (lent / name).symlink_to(Path(find_spec(name).origin).parent)
    return os.environ | {"PYTHONPATH": str(lent)}
