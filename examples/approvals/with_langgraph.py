"""Pauses a LangGraph run at a held call. Run it again, with the same arguments, to resume."""

import asyncio
import os
import re
import sys
from typing import Any

from fastmcp.client.transports import StreamableHttpTransport
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command, interrupt

# Of an error, the adapter keeps nothing but the text.
HELD = re.compile(r'ERR751 .* approval_id: "(\w+)"')


@wrap_tool_call
async def pause_when_held(request: Any, handler: Any) -> Any:
    """A resumed graph repeats the call, and the gateway decides whether it is still held."""
    while True:
        result = await handler(request)
        if not (result.status == "error" and (held := HELD.match(result.text))):
            return result
        interrupt(held[1])


async def run(url: str, token: str, task: str, prompt: str, file: str) -> str:
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    model = ChatOpenAI(
        model="gpt-4o",
        base_url=f"{url}/v1",
        api_key=token,
        default_headers={"MAF-Task-Id": task},
        use_responses_api=False,
    )
    async with (
        MCPAdapter(StreamableHttpTransport(f"{url}/mcp", headers=headers)) as tools,
        AsyncSqliteSaver.from_conn_string(file) as checkpointer,
    ):
        graph = create_agent(
            model, await tools.list_tools(), middleware=[pause_when_held], checkpointer=checkpointer
        )
        thread = {"configurable": {"thread_id": task}}
        start = {"messages": [{"role": "user", "content": prompt}]}
        if paused := (await graph.aget_state(thread)).interrupts:
            start = Command(resume={one.id: True for one in paused})
        state = await graph.ainvoke(start, thread)
    if paused := state.get("__interrupt__"):
        return f"Waiting for approval: {' '.join(one.value for one in paused)}"
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"], *sys.argv[1:])))
