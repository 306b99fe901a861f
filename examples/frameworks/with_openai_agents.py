import asyncio
import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI


async def run(url: str, token: str, task: str, prompt: str) -> str:
    # Traces would carry the conversation to OpenAI, past the gateway.
    set_tracing_disabled(True)
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=token, default_headers={"MAF-Task-Id": task})
    model = OpenAIChatCompletionsModel("gpt-4o", client)
    async with MCPServerStreamableHttp({"url": f"{url}/mcp", "headers": headers}) as tools:
        result = await Runner.run(Agent("support", model=model, mcp_servers=[tools]), prompt)
    return str(result.final_output)


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"], *sys.argv[1:])))
