"""An MCP server on the real SDK, with all that the conformance scenarios ask for."""

import asyncio
import base64
import io
import socket
import wave
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp.types import EmbeddedResource, TextResourceContents, ToolAnnotations

from tests.support.lab import eventually

_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)

server = MCPServer("conformance", log_level="CRITICAL")
_tool = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)


@_tool
def test_simple_text() -> str:
    """Give a line of text."""
    return "This is a simple text response for testing."


@_tool
def test_error_handling() -> str:
    """Fail."""
    raise ToolError("This tool intentionally returns an error for testing")


@_tool
def test_image_content() -> Image:
    """Give one pixel."""
    return Image(data=_PIXEL, format="png")


@_tool
def test_audio_content() -> Audio:
    """Give a moment of silence."""
    data = io.BytesIO()
    with wave.open(data, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return Audio(data=data.getvalue(), format="wav")


@_tool
def test_embedded_resource() -> EmbeddedResource:
    """Give a resource."""
    contents = TextResourceContents(uri="test://resource", mime_type="text/plain", text="A note.")
    return EmbeddedResource(type="resource", resource=contents)


@_tool
def test_multiple_content_types() -> list[str | Image | EmbeddedResource]:
    """Give text, an image and a resource."""
    return ["Multiple content types test:", test_image_content(), test_embedded_resource()]


@_tool
async def test_tool_with_progress(context: Context) -> str:
    """Report progress three times."""
    for progress in (0, 50, 100):
        await context.report_progress(progress, 100)
    return "Done."


@server.resource("test://static-text", mime_type="text/plain")
def text() -> str:
    """A line of text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mime_type="image/png")
def pixel() -> bytes:
    """One pixel."""
    return _PIXEL


@server.resource("test://template/{number}/data", mime_type="application/json")
def record(number: str) -> dict[str, str]:
    """A record by its id."""
    return {"id": number}


@server.prompt()
def test_simple_prompt() -> str:
    """Say one line."""
    return "This is a simple prompt for testing."


@server.prompt()
def test_prompt_with_arguments(arg1: str, arg2: str) -> str:
    """Repeat two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt()
def test_prompt_with_embedded_resource(resourceUri: str) -> UserMessage:  # noqa: N803
    """Quote a resource."""
    return UserMessage(test_embedded_resource())


@server.prompt()
def test_prompt_with_image() -> UserMessage:
    """Show one pixel."""
    return UserMessage(test_image_content().to_image_content())


@asynccontextmanager
async def serving() -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = server.streamable_http_app()
        http = uvicorn.Server(
            uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1)
        )
        task = asyncio.create_task(http.serve([listener]))
        await eventually(lambda: http.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            http.should_exit = True
            await task
