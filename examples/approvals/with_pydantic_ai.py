"""Pauses a pydantic-ai run at a held call. Run it again, with the same arguments, to resume."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from openai import AsyncOpenAI
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, DeferredToolResults
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def defer_when_held(context: Any, call: Any, name: str, arguments: dict[str, Any]) -> Any:
    """A resumed run repeats the call, and the gateway decides whether it is still held."""
    try:
        return await call(name, arguments)
    except ToolFailed as failure:
        problem = json.loads(failure.message)
        if problem["code"] == "ERR751":
            raise ApprovalRequired({"approval_id": problem["approval_id"]}) from None
        raise


async def run(url: str, token: str, task: str, prompt: str, saved: str) -> tuple[str, str]:
    """Returns the output, and the state to save if the run has paused."""
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=token, default_headers={"MAF-Task-Id": task})
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    tools = MCPToolset(
        f"{url}/mcp",
        headers=headers,
        tool_error_behavior="failed",
        process_tool_call=defer_when_held,
    )
    agent = Agent(model, toolsets=[tools], output_type=[str, DeferredToolRequests])
    if saved:
        messages, held = json.loads(saved)
        result = await agent.run(
            message_history=ModelMessagesTypeAdapter.validate_json(messages),
            deferred_tool_results=DeferredToolResults(approvals=dict.fromkeys(held, True)),
        )
    else:
        result = await agent.run(prompt)
    if isinstance(result.output, DeferredToolRequests):
        held = {call_id: facts["approval_id"] for call_id, facts in result.output.metadata.items()}
        waiting = f"Waiting for approval: {' '.join(held.values())}"
        return waiting, json.dumps([result.all_messages_json().decode(), held])
    return result.output, ""


if __name__ == "__main__":
    task, prompt, file = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    url, token = os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"]
    saved = file.read_text() if file.exists() else ""
    output, saved = asyncio.run(run(url, token, task, prompt, saved))
    file.write_text(saved)
    print(output)
