"""HTTP to one vLLM server over its Unix socket."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import wait
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp

from specctl.measure.stream import Answer, AnswerStream, error_text

T = TypeVar("T")

_JSON = {"Content-Type": "application/json"}


class RequestFailed(Exception):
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
        self.last_heard = time.perf_counter()
        self.answered = 0

    def __enter__(self) -> Self:
        async def connect() -> aiohttp.ClientSession:
            connector = aiohttp.UnixConnector(str(self._socket), limit=0, keepalive_timeout=2)
            timeout = aiohttp.ClientTimeout(total=None)
            return aiohttp.ClientSession("http://localhost", connector=connector, timeout=timeout)

        self._thread.start()
        self._session = self._run(connect())
        return self

    def __exit__(self, *_: object) -> None:
        async def close() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await self._session.close()

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def get(self, path: str) -> str:
        return self._run(self._request("GET", path, None))

    def post(self, path: str, body: dict[str, Any]) -> Any:
        text = self._run(self._request("POST", path, body))
        try:
            return json.loads(text or "null")
        except ValueError:
            raise RequestFailed(f"{path} did not answer with JSON") from None

    def chat(self, bodies: Sequence[bytes], concurrency: int) -> tuple[list[Answer], float, float]:
        """Stream every request, `concurrency` at a time: the answers, and wall and CPU seconds."""
        self.answered = 0
        return self._run(self._chat_all(bodies, concurrency))

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        self.last_heard = time.perf_counter()
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not wait([future], timeout=1).done:
                self._watch(self)
            return future.result()
        finally:
            future.cancel()

    async def _request(self, method: str, path: str, body: dict[str, Any] | None) -> str:
        try:
            async with self._session.request(method, path, json=body) as response:
                await _require_ok(response)
                return await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as failure:
            raise RequestFailed(f"{path}: {failure}") from None

    async def _chat_all(
        self, bodies: Sequence[bytes], concurrency: int
    ) -> tuple[list[Answer], float, float]:
        answers: dict[int, Answer] = {}
        queue = iter(enumerate(bodies))

        async def slot() -> None:
            for index, body in queue:
                answers[index] = await self._chat(body)
                self.answered += 1

        started, cpu = time.perf_counter(), time.thread_time()
        await asyncio.gather(*(slot() for _ in range(min(concurrency, len(bodies)))))
        seconds, cpu = time.perf_counter() - started, time.thread_time() - cpu
        return [answers[index] for index in range(len(bodies))], seconds, cpu

    async def _chat(self, body: bytes) -> Answer:
        stream, sent = AnswerStream(), time.perf_counter()
        try:
            request = self._session.post("/v1/chat/completions", data=body, headers=_JSON)
            async with request as response:
                await _require_ok(response)
                while data := await response.content.readany():
                    self.last_heard = now = time.perf_counter()
                    stream.feed(data, now - sent)
        except (aiohttp.ClientError, OSError, RequestFailed) as failure:
            stream.answer.error = str(failure) or type(failure).__name__
        return stream.finish(time.perf_counter() - sent)


async def _require_ok(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        text = await response.text(errors="replace")
        try:
            text = error_text(json.loads(text))
        except ValueError:
            text = text[:500]
        raise RequestFailed(f"HTTP {response.status}: {text}", response.status)
