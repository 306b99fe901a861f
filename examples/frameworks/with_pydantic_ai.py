import asyncio
import os
import sys

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def run(url: str, token: str, task: str, prompt: str) -> str:
    headers = {"Authorization": f"Bearer {token}", "MAF-Task-Id": task}
    client = AsyncOpenAI(base_url=f"{url}/v1", api_key=token, default_headers={"MAF-Task-Id": task})
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    # By default, a second refusal in a row would end the run.
    tools = MCPToolset(f"{url}/mcp", headers=headers, tool_error_behavior="failed")
    result = await Agent(model, toolsets=[tools]).run(prompt)
    return result.output


if __name__ == "__main__":
    print(asyncio.run(run(os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"], *sys.argv[1:])))
