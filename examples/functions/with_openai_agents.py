import os
import sys

from agents import Agent, OpenAIChatCompletionsModel, RunContextWrapper, Runner, function_tool
from openai import AsyncOpenAI

import maf


@function_tool
@maf.tool(level=2)
def customer(context: RunContextWrapper[dict[int, str]], number: int) -> dict[str, str]:
    """Look up a customer."""
    return {"email": context.context[number]}


@function_tool
@maf.tool
async def refund(to: str, amount: int) -> str:
    """Refund a customer."""
    print(f"Refunded {amount} to {to}")
    return "r-1"


if __name__ == "__main__":
    task, prompt = sys.argv[1:]
    client = AsyncOpenAI(
        base_url=f"{os.environ['MAF_GATEWAY_URL']}/v1",
        api_key=os.environ["MAF_TOKEN"],
        default_headers={"MAF-Task-Id": task},
    )
    model = OpenAIChatCompletionsModel("gpt-4o", client)
    agent = Agent("support", model=model, tools=[customer, refund])
    with maf.acting_as(task_id=task):
        print(Runner.run_sync(agent, prompt, context={7: "ines@example.com"}).final_output)
