"""A stand-in for `vllm serve` that answers at once, one token per chunk, to load a client.

python instant_server.py serve MODEL [--uds PATH] [--port PORT]
"""

import asyncio
import json
import sys
from functools import cache
from itertools import pairwise

from aiohttp import web


def event(data):
    envelope = {
        "id": "chatcmpl-0",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "model",
    }
    return f"data: {json.dumps(envelope | data)}\n\n".encode()


@cache
def chunks(tokens):
    def choice(number):
        reason = "length" if number == tokens - 1 else None
        delta = {"delta": {"content": " word"}, "token_ids": [1000 + number]}
        return {"index": 0, **delta, "logprobs": None, "finish_reason": reason}

    usage = {"prompt_tokens": 3, "completion_tokens": tokens, "total_tokens": tokens + 3}
    ending = [event({"choices": [], "usage": usage}), b"data: [DONE]\n\n"]
    return [*(event({"choices": [choice(number)]}) for number in range(tokens)), *ending]


async def chat(request):
    body = await request.json()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for chunk in chunks(body.get("max_tokens") or body["max_completion_tokens"]):
        await response.write(chunk)
        await asyncio.sleep(0)  # Streams take turns, as they do in a batch.
    return response


async def nothing(request):
    return web.json_response({}) if request.path != "/metrics" else web.Response()


def main(arguments):
    if arguments == ["--version"]:
        return
    flags = dict(pairwise(arguments))
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.route("*", "/{path:.*}", nothing)])
    address = {"host": "127.0.0.1", "port": int(flags["--port"])} if "--port" in flags else {}
    web.run_app(app, path=flags.get("--uds"), backlog=4096, access_log=None, print=None, **address)


if __name__ == "__main__":
    main(sys.argv[1:])
