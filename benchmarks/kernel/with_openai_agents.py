"""openai-agents with tracing off and no session, so it stores nothing."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import agents  # type: ignore[import-not-found]
from openai import AsyncOpenAI
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputItem,
    ResponseOutputMessage,
    ResponseOutputText,
)

from benchmarks.kernel import peer_tool, work

PACKAGES = ("openai-agents", "openai", "httpx2")


def _item(reply: work.Call | str) -> ResponseOutputItem:
    if isinstance(reply, str):
        text = ResponseOutputText(type="output_text", text=reply, annotations=[])
        return ResponseOutputMessage(
            type="message", id="answer", role="assistant", status="completed", content=[text]
        )
    return ResponseFunctionToolCall(
        type="function_call",
        call_id=reply.id,
        name=work.TOOL,
        arguments=json.dumps(reply.arguments),
    )


class _InProcess(agents.Model):  # type: ignore[misc]
    async def get_response(self, **request: Any) -> Any:
        said = request["input"]
        results = [item["output"] for item in said if item.get("type") == "function_call_output"]
        output = [_item(work.decide(said[0]["content"], results))]
        return agents.ModelResponse(output=output, usage=agents.Usage(), response_id=None)

    def stream_response(self, **_: object) -> None:
        raise NotImplementedError("The benchmark does not stream.")


@asynccontextmanager
async def start(setting: work.Setting) -> AsyncIterator[work.Ask]:
    agents.set_tracing_disabled(True)
    async with (
        AsyncOpenAI(base_url=f"{setting.url}/v1", api_key=setting.token) as client,
        peer_tool.connect(setting) as tool,
    ):
        over_http = agents.OpenAIChatCompletionsModel(work.MODEL, client)
        agent = agents.Agent(
            work.AGENT,
            instructions=work.PROMPT,
            model=_InProcess() if setting.in_process else over_http,
            tools=[agents.function_tool(tool)],
        )

        async def ask(question: str) -> str:
            return str((await agents.Runner.run(agent, question)).final_output)

        yield ask
