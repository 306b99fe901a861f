"""A server on the real MCP SDK. As a script, it speaks stdio."""

import os
from pathlib import Path

from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

READS = ToolAnnotations(read_only_hint=True)


class Customer(BaseModel):
    id: int
    email: str


def new_server(notes):
    server = MCPServer("crm")

    @server.tool(name="crm.customer", annotations=READS)
    async def customer(number: int, context: Context) -> Customer:
        """Look a customer up."""
        await context.report_progress(1, 13800138000, "found ines@example.com")
        return Customer(id=number, email="ines@example.com")

    @server.tool(structured_output=False)
    def note(text: str) -> str:
        """Keep a note."""
        if text == "refuse":
            raise ToolError("not for ines@example.com")
        if text == "crash":
            os._exit(1)
        notes.append(text)
        return f"Notes: {len(notes)}"

    @server.tool(annotations=READS)
    def picture() -> Image:
        return Image(data=b"\x89PNG", format="png")

    @server.tool(annotations=READS, structured_output=False)
    def surroundings(path: str) -> dict:
        return {"sees": Path(path).exists(), "secret": "MAF_SECRET" in os.environ}

    return server


if __name__ == "__main__":
    new_server([]).run()
