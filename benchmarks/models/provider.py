"""A mock provider, whose reply is 100 tokens, whole or in 100 chunks.

python -m benchmarks.models.provider
"""

from __future__ import annotations

import asyncio
import json

from aiohttp import web

from benchmarks.mock_servers import serve

CHUNKS = 100
WORD = " parcel"

_ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o"}
_USAGE = {"prompt_tokens": 250, "completion_tokens": CHUNKS, "total_tokens": 250 + CHUNKS}
_MESSAGE = {"role": "assistant", "content": WORD * CHUNKS}
_WHOLE = _ENVELOPE | {
    "object": "chat.completion",
    "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}],
    "usage": _USAGE,
}


def _event(**members: object) -> bytes:
    chunk = _ENVELOPE | {"object": "chat.completion.chunk"} | members
    return f"data: {json.dumps(chunk)}\n\n".encode()


_EVENTS = [
    _event(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}]),
    *[_event(choices=[{"index": 0, "delta": {"content": WORD}}])] * CHUNKS,
    _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
    _event(choices=[], usage=_USAGE),
    b"data: [DONE]\n\n",
]


async def _answer(request: web.Request) -> web.StreamResponse:
    if not json.loads(await request.read()).get("stream"):
        return web.json_response(_WHOLE)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for event in _EVENTS:
        await response.write(event)
        # Each chunk travels by itself, as a model's do.
        await asyncio.sleep(0.002)
    return response


if __name__ == "__main__":
    asyncio.run(serve(_answer))
