"""Pauses an openai-agents run at a held call. Run it again, with the same arguments, to resume."""

import asyncio
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    OpenAIChatCompletionsModel,
    Runner,
    RunState,
    set_tracing_disabled,
)
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


class GatewayTools:
    """The SDK asks whether to pause before a tool runs, and the gateway says so in its reply.

    So `is_held` makes the call, and the tool returns what that call got.
    """

    def __init__(self, server: MCPServerStreamableHttp) -> None:
        self.server = server
        self.outputs: dict[str, str] = {}
        self.approvals: dict[str, str] = {}

    async def load(self) -> list[FunctionTool]:
        return [
            FunctionTool(
                tool.name,
                tool.description or "",
                tool.input_schema,
                self.output,
                strict_json_schema=False,
                needs_approval=partial(self.is_held, tool.name),
            )
            for tool in await self.server.list_tools()
        ]

    async def is_held(self, name: str, _: Any, arguments: dict[str, Any], call_id: str) -> bool:
        result = await self.server.call_tool(name, arguments)
        problem = result.structured_content if result.is_error else {}
        if problem.get("code") == "ERR751":
            self.approvals[call_id] = problem["approval_id"]
            return True
        self.outputs[call_id] = "\n".join(b.text for b in result.content if b.type == "text")
        return False

    async def output(self, context: Any, _: str) -> str:
        return self.outputs[context.tool_call_id]


async def run(url: str, token: str, task: str, prompt: str, saved: str) -> tuple[str, str]:
    """Returns the output, and the state to save if the run has paused."""
    # Traces would carry the conversation to OpenAI, past the gateway.
    set_tracing_disabled(True)
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=token, default_headers={"MAF-Task-Id": task})
    model = OpenAIChatCompletionsModel("gpt-4o", client)
    async with MCPServerStreamableHttp({"url": f"{url}/mcp", "headers": headers}) as server:
        tools = GatewayTools(server)
        agent = Agent("support", model=model, tools=await tools.load())
        state = await RunState.from_string(agent, saved) if saved else None
        for call in state.get_interruptions() if state else ():
            if not await tools.is_held(call.name, None, json.loads(call.arguments), call.call_id):
                state.approve(call)
        result = await Runner.run(agent, state or prompt)
    if result.interruptions:
        waiting = f"Waiting for approval: {' '.join(tools.approvals.values())}"
        return waiting, result.to_state().to_string()
    return str(result.final_output), ""


if __name__ == "__main__":
    task, prompt, file = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    url, token = os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"]
    saved = file.read_text() if file.exists() else ""
    output, saved = asyncio.run(run(url, token, task, prompt, saved))
    file.write_text(saved)
    print(output)
