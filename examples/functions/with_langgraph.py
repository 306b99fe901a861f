import os
import sys

from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_openai import ChatOpenAI

import maf


@tool
@maf.tool(level=2)
def customer(number: int, runtime: ToolRuntime[dict[int, str]]) -> dict[str, str]:
    """Look up a customer."""
    return {"email": runtime.context[number]}


@tool
@maf.tool
def refund(to: str, amount: int) -> str:
    """Refund a customer."""
    print(f"Refunded {amount} to {to}")
    return "r-1"


if __name__ == "__main__":
    task, prompt = sys.argv[1:]
    model = ChatOpenAI(
        model="gpt-4o",
        base_url=f"{os.environ['MAF_GATEWAY_URL']}/v1",
        api_key=os.environ["MAF_TOKEN"],
        default_headers={"MAF-Task-Id": task},
        use_responses_api=False,
    )
    graph = create_agent(model, [customer, refund])
    with maf.acting_as(task_id=task):
        state = graph.invoke({"messages": [("user", prompt)]}, context={7: "ines@example.com"})
    print(state["messages"][-1].text)
