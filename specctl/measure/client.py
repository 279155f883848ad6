"""Blocking calls to one vLLM server, over its Unix socket."""

import asyncio
import json
import resource
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

import aiohttp

from specctl.experiment.samples import Answer
from specctl.loads.base import Enough, Send
from specctl.loads.closed_loop import drain
from specctl.measure.bodies import Completion
from specctl.measure.stream import AnswerStream, error_text

T = TypeVar("T")
_JSON = {"Content-Type": "application/json"}


class RequestFailed(Exception):
    """The server refused a request, or could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Runs its event loop in a thread, so that it works in a notebook and stays interruptible.

    `watch` is called about once a second while a call waits, and may raise to end it.
    """

    def __init__(self, socket: Path, watch: Callable[["Client"], None] = lambda _: None) -> None:
        self._socket, self._watch = socket, watch
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.answered = self.chunks = 0  # in this call, also of answers that were cancelled
        self.most_at_once: int | None = None  # of untimed requests, where the server is not ours
        self._numbers = count()
        self._heard: dict[int, float] = {}  # each open request, and when it last got a byte
        self._newest_begun = -1  # of the requests that have got a token
        self._is_resting = False  # between two arrivals, with nothing to wait for

    def __enter__(self) -> Self:
        # Each open request holds a socket, and the usual soft limit is 1024.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._thread.start()
        self._session = self._start(self._connect()).get().result()
        return self

    def __exit__(self, *_: object) -> None:
        self._start(self._close()).get()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def silence(self) -> float:
        """The longest that the server has kept the call, or any one request, waiting for a byte.

        A request that has not begun, and that no later one has overtaken, is only queued.
        """
        heard = (at for number, at in self._heard.copy().items() if number <= self._newest_begun)
        since = min([self._last_heard, *heard])
        return 0 if self._is_resting else time.perf_counter() - since

    def is_healthy(self) -> bool:
        try:
            self.get("/health")
        except RequestFailed:
            return False
        return True

    def get(self, path: str) -> str:
        return self._run(self.request("GET", path))

    def post(self, path: str, body: dict[str, Any]) -> Any:
        try:
            return json.loads(self._run(self.request("POST", path, body)) or "null")
        except ValueError:
            raise RequestFailed(f"{path} did not answer with JSON") from None

    def drive(self, shape: Callable[[Send], Awaitable[T]]) -> tuple[T, float, float]:
        """Let a load shape send its requests: what it returns, and wall and CPU seconds."""

        async def timed() -> tuple[T, float, float]:
            self.answered = self.chunks = 0
            started, cpu = time.perf_counter(), time.thread_time()
            returned = await shape(self._send)
            return returned, time.perf_counter() - started, time.thread_time() - cpu

        return self._run(timed())

    def chat(
        self, bodies: Sequence[bytes], concurrency: int, is_enough: Enough | None = None
    ) -> list[Answer]:
        slots = min(concurrency, self.most_at_once or concurrency)
        return self.drive(lambda send: drain(lambda body: send(body, is_enough), bodies, slots))[0]

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        """If `watch` raises, the work goes on until the client is closed."""
        self._last_heard, self._is_resting = time.perf_counter(), False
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

    async def _connect(self) -> aiohttp.ClientSession:
        connector = aiohttp.UnixConnector(str(self._socket), limit=0, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(total=None)
        return aiohttp.ClientSession("http://localhost", connector=connector, timeout=timeout)

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    def _open(
        self, method: str, path: str, body: bytes | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.request(method, path, data=body, headers=_JSON)

    async def request(self, method: str, path: str, body: dict[str, Any] | None = None) -> str:
        """For a coroutine that `drive` runs."""
        self._wake()
        data = None if body is None else json.dumps(body).encode()
        try:
            async with self._open(method, path, data) as response:
                await _require_ok(response)
                return await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as failure:
            raise RequestFailed(f"{path}: {str(failure) or type(failure).__name__}") from None

    async def _send(self, body: bytes, is_enough: Enough | None = None) -> Answer:
        stream, sent = AnswerStream(), time.perf_counter()
        self._wake()
        self._heard[number := next(self._numbers)] = sent
        path = "/v1/completions" if isinstance(body, Completion) else "/v1/chat/completions"
        try:
            async with self._open("POST", path, body) as response:
                await _require_ok(response)
                while data := await response.content.readany():
                    self._heard[number] = self._last_heard = now = time.perf_counter()
                    stream.feed(data, now - sent)
                    if number > self._newest_begun and stream.answer.ttft is not None:
                        self._overtake(number, now)
                    if is_enough and is_enough(stream.answer):
                        stream.answer.is_aborted = True
                        response.close()
                        break
        except (aiohttp.ClientError, OSError, RequestFailed) as failure:
            stream.answer.error = str(failure) or type(failure).__name__
            stream.answer.status = failure.status if isinstance(failure, RequestFailed) else None
        finally:
            del self._heard[number]
            answer = stream.finish(time.perf_counter() - sent)
            self.chunks += answer.chunks
        self.answered += 1
        self._is_resting = not (self._heard or answer.error)
        return answer

    def _overtake(self, number: int, now: float) -> None:
        """Those before it are queued no longer, so their silence counts from now."""
        for earlier in range(self._newest_begun + 1, number):
            if earlier in self._heard:
                self._heard[earlier] = now
        self._newest_begun = number

    def _wake(self) -> None:
        if self._is_resting:
            self._last_heard, self._is_resting = time.perf_counter(), False


async def _require_ok(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        text = await response.text(errors="replace")
        with suppress(ValueError):
            text = error_text(json.loads(text))
        raise RequestFailed(f"HTTP {response.status}: {text[:500]}", response.status)
