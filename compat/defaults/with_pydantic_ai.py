import asyncio

from pydantic_ai import Agent
from tool import PROMPT, note


async def main():
    async with Agent("openai:gpt-4o", tools=[note]).run_stream(PROMPT) as result:
        print(await result.get_output())


asyncio.run(main())
