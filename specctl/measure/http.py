"""Asynchronous requests to one vLLM server over its Unix socket."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

import aiohttp

from specctl.experiment.samples import Answer
from specctl.measure.shapes import Send
from specctl.measure.stream import AnswerStream, RequestFailed, error_text

T = TypeVar("T")
_JSON = {"Content-Type": "application/json"}


class Connection:
    def __init__(self, socket: Path) -> None:
        connector = aiohttp.UnixConnector(str(socket), limit=0, keepalive_timeout=2)
        timeout = aiohttp.ClientTimeout(total=None)
        self._session = aiohttp.ClientSession(
            "http://localhost", connector=connector, timeout=timeout
        )
        self.last_heard = time.perf_counter()
        self.answered = 0

    async def close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    async def request(self, method: str, path: str, body: dict[str, Any] | None) -> str:
        try:
            async with self._session.request(method, path, json=body) as response:
                await _require_ok(response)
                return await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as failure:
            raise RequestFailed(f"{path}: {failure}") from None

    async def drive(self, shape: Callable[[Send], Awaitable[T]]) -> tuple[T, float, float]:
        self.answered, started, cpu = 0, time.perf_counter(), time.thread_time()
        return await shape(self._chat), time.perf_counter() - started, time.thread_time() - cpu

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
        self.answered += 1
        return stream.finish(time.perf_counter() - sent)


async def _require_ok(response: aiohttp.ClientResponse) -> None:
    if response.status != 200:
        text = await response.text(errors="replace")
        try:
            text = error_text(json.loads(text))
        except ValueError:
            text = text[:500]
        raise RequestFailed(f"HTTP {response.status}: {text}")
