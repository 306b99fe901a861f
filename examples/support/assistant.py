"""A support assistant for a terminal: python assistant.py USER SESSION"""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import suppress

from maf import Agent, SessionError, StreamEvent, ToolContext, ToolError

ACCOUNTS = {"ana": {"email": "ana.lindqvist@example.org", "orders": {"A-17": 40}}}


def my_account(context: ToolContext) -> object:
    """The user's contact details, and their orders with what each cost."""
    return ACCOUNTS.get(context.user)


def refund(order: str, context: ToolContext) -> str:
    """Refund one of the user's orders."""
    if order not in ACCOUNTS.get(context.user, {}).get("orders", {}):
        raise ToolError("The user has no such order.")
    print(f"[refunded {order}]")
    return "It is refunded."


agent = Agent(
    name="support",
    model="gpt-4o",
    system_prompt="Help the user with their account and orders.",
    tools=[my_account, refund],
    memory=True,
    unmask=True,  # The model sees placeholders, and the user sees the real values.
)


async def show(events: AsyncIterator[StreamEvent]) -> None:
    async for event in events:
        if event.type == "text":
            print(event.text, end="", flush=True)
        elif event.type == "reset":
            print(" [starting again]")
        elif event.result:
            print("" if event.result.status == "COMPLETED" else event.result.summary, flush=True)


async def chat(user: str, session_name: str) -> None:
    session = f"{user}/{session_name}"
    async with agent:
        line = "\n"
        while line:
            if line.strip():
                await show(agent.run_stream(line.strip(), session_id=session, user=user))
            else:  # At the start, and after an empty line, see how a held call has ended.
                with suppress(SessionError):
                    await show(agent.resume_stream(session))
            line = await asyncio.to_thread(sys.stdin.readline)


if __name__ == "__main__":
    asyncio.run(chat(*sys.argv[1:]))
