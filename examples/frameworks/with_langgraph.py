import asyncio
import os
import sys

from fastmcp.client.transports import StreamableHttpTransport
from langchain.agents import create_agent
from langchain.mcp import MCPAdapter
from langchain_openai import ChatOpenAI


async def run(url: str, token: str, task: str, prompt: str) -> str:
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    model = ChatOpenAI(
        model="gpt-4o",
        base_url=f"{url}/v1",
        api_key=token,
        default_headers={"MAF-Task-Id": task},
        use_responses_api=False,
    )
    async with MCPAdapter(StreamableHttpTransport(f"{url}/mcp", headers=headers)) as tools:
        graph = create_agent(model, await tools.list_tools())
        state = await graph.ainvoke({"messages": [{"role": "user", "content": prompt}]})
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"], *sys.argv[1:])))
