"""Blocking calls to one vLLM server."""

import asyncio
import json
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from specctl.experiment.samples import Answer
from specctl.measure.http import Connection
from specctl.measure.shapes import Send, drain
from specctl.measure.stream import RequestFailed as RequestFailed

T = TypeVar("T")


class Client:
    """Runs its event loop in a thread, so that it works in a notebook and stays interruptible.

    `watch` is called about once a second while a call waits, and may raise to end it.
    """

    def __init__(self, socket: Path, watch: Callable[["Client"], None] = lambda _: None) -> None:
        self._socket, self._watch = socket, watch
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        async def connect() -> Connection:
            return Connection(self._socket)

        self._thread.start()
        self._connection = self._start(connect()).get().result()
        return self

    def __exit__(self, *_: object) -> None:
        self._start(self._connection.close()).get()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def silence(self) -> float:
        """Seconds since the call began, or since the server last sent a byte."""
        return time.perf_counter() - self._connection.last_heard

    @property
    def answered(self) -> int:
        return self._connection.answered

    def is_healthy(self) -> bool:
        try:
            self.get("/health")
        except RequestFailed:
            return False
        return True

    def get(self, path: str) -> str:
        return self._run(self._connection.request("GET", path, None))

    def post(self, path: str, body: dict[str, Any]) -> Any:
        text = self._run(self._connection.request("POST", path, body))
        try:
            return json.loads(text or "null")
        except ValueError:
            raise RequestFailed(f"{path} did not answer with JSON") from None

    def drive(self, shape: Callable[[Send], Awaitable[T]]) -> tuple[T, float, float]:
        """Let a load shape send its requests: what it returns, and wall and CPU seconds."""
        return self._run(self._connection.drive(shape))

    def chat(self, bodies: Sequence[bytes], concurrency: int) -> list[Answer]:
        return self.drive(lambda send: drain(send, bodies, concurrency))[0]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        """If `watch` raises, the work goes on until the client is closed."""
        self._connection.last_heard = time.perf_counter()
        done = self._start(work)
        while True:
            with suppress(Empty):
                return done.get(timeout=1).result()
            self._watch(self)

    def _start(self, work: Coroutine[Any, Any, T]) -> SimpleQueue[asyncio.Task[T]]:
        # Not a concurrent future: Ctrl-C can leave its lock held, which would hang the loop.
        done: SimpleQueue[asyncio.Task[T]] = SimpleQueue()
        self._loop.call_soon_threadsafe(
            lambda: asyncio.create_task(work).add_done_callback(done.put)
        )
        return done
