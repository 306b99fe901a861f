"""A server on the real SDK whose tools ask and wait. As a script, it speaks stdio."""

import asyncio
import sys
import time
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve, Sample
from mcp.types import CreateMessageResult, SamplingMessage, TextContent, ToolAnnotations
from pydantic import BaseModel


class Guest(BaseModel):
    name: str


def _guest() -> Elicit[Guest]:
    return Elicit("Who comes with ines@example.com?", Guest)


def _poem() -> Sample:
    content = TextContent(type="text", text="Write a poem.")
    return Sample([SamplingMessage(role="user", content=content)], max_tokens=9)


def new_server() -> MCPServer:
    server = MCPServer("asking", log_level="CRITICAL")
    reads = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
    writes = server.tool(structured_output=False)
    counts = {"booked": 0, "waiting": 0, "cancelled": 0}

    @writes
    def book(table: int, guest: Annotated[Guest, Resolve(_guest)]) -> str:
        counts["booked"] += 1
        return f"Booked for {guest.name}"

    @reads
    async def greet(context: Context) -> str:
        """Asks in the way of the older revisions."""
        answer = await context.elicit("Who are you?", Guest)
        return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action

    server.add_tool(greet, "sign", structured_output=False)

    @reads
    def recite(poem: Annotated[CreateMessageResult, Resolve(_poem)]) -> str:
        return "Recited"

    @writes
    async def wait(number: int, context: Context) -> str:
        counts["waiting"] += 1
        try:
            await context.report_progress(1)
            await asyncio.Event().wait()
        finally:
            counts["cancelled"] += 1
        return "Waited"

    @reads
    def count() -> dict[str, int]:
        return counts

    return server


if __name__ == "__main__":
    time.sleep(float(sys.argv[1]))
    new_server().run()
