"""The instant model, behind OpenAI's API."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.kernel import work


async def _complete(request: web.Request) -> web.Response:
    reply = work.decide_chat((await request.json())["messages"])
    message: dict[str, object] = {"role": "assistant", "content": reply}
    if isinstance(reply, work.Call):
        function = {"name": work.TOOL, "arguments": json.dumps(reply.arguments)}
        call = {"id": reply.id, "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    finish = "stop" if isinstance(reply, str) else "tool_calls"
    return web.json_response(
        {
            "id": "chatcmpl-instant",
            "object": "chat.completion",
            "created": 0,
            "model": work.MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }
    )


@asynccontextmanager
async def serve() -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
