import asyncio

from agents import Agent, Runner, function_tool
from tool import PROMPT, note


async def main():
    result = Runner.run_streamed(
        Agent("support", model="gpt-4o", tools=[function_tool(note)]), PROMPT
    )
    async for _ in result.stream_events():
        pass
    print(result.final_output)


asyncio.run(main())
