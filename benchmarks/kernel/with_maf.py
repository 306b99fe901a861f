"""The kernel with its defaults: encrypted checkpoints and masked traces, in SQLite."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.kernel import work
from maf import Agent, ModelReply, ModelRequest, ToolCall

PACKAGES = ("openai", "aiohttp")


class _InProcess:
    async def complete(self, request: ModelRequest) -> ModelReply:
        reply = work.decide_chat(request.messages)
        if isinstance(reply, str):
            return ModelReply(reply)
        return ModelReply(None, [ToolCall(reply.id, work.TOOL, json.dumps(reply.arguments))])


@asynccontextmanager
async def start(setting: work.Setting) -> AsyncIterator[work.Ask]:
    model = _InProcess() if setting.in_process else work.MODEL
    agent = Agent(work.AGENT, model, work.PROMPT, gateway_url=setting.url, token=setting.token)

    async def ask(question: str) -> str:
        return (await agent.run(question)).summary

    async with agent:
        yield ask
