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
from mcp.types import (
    ElicitRequest,
    ElicitRequestFormParams,
    EmbeddedResource,
    InputRequiredResult,
    TextResourceContents,
    ToolAnnotations,
)

from tests.support.lab import eventually

_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)

server = MCPServer("conformance", log_level="CRITICAL")
_TEXT = {"type": "string"}
_READS = ToolAnnotations(read_only_hint=True)
_tool = server.tool(annotations=_READS, structured_output=False)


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


def _asking(
    key: str, message: str, state: str | None = None, **fields: object
) -> InputRequiredResult:
    schema = {"type": "object", "properties": fields}
    question = ElicitRequest(
        params=ElicitRequestFormParams(message=message, requested_schema=schema)
    )
    return InputRequiredResult(input_requests={key: question}, request_state=state)


def _ask_once(
    context: Context, key: str, message: str, **fields: object
) -> str | InputRequiredResult:
    if answer := (context.input_responses or {}).get(key):
        return f"Elicitation completed: {answer.model_dump_json(exclude_none=True)}"
    return _asking(key, message, **fields)


@_tool
def test_elicitation(message: str, context: Context) -> str | InputRequiredResult:
    """Ask for a name and an address."""
    return _ask_once(context, "user", message, username=_TEXT, email=_TEXT)


@_tool
def test_elicitation_sep1034_defaults(context: Context) -> str | InputRequiredResult:
    """Ask with a default of each type."""
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {
            "type": "string",
            "enum": ["active", "inactive", "pending"],
            "default": "active",
        },
        "verified": {"type": "boolean", "default": True},
    }
    return _ask_once(context, "profile", "Check these.", **fields)


@_tool
def test_elicitation_sep1330_enums(context: Context) -> str | InputRequiredResult:
    """Ask with each form of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": _TEXT | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["A", "B", "C"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return _ask_once(context, "choices", "Choose.", **fields)


def _ask_for_a_name(context: Context) -> str | InputRequiredResult:
    """Ask for a name."""
    return _ask_once(context, "user_name", "What is your name?", name=_TEXT)


for _name in (
    "input_required_result_elicitation",
    "input_required_result_tampered_state",
    "streaming_elicitation",
):
    server.add_tool(_ask_for_a_name, f"test_{_name}", annotations=_READS, structured_output=False)


@_tool
def test_input_required_result_request_state(context: Context) -> str | InputRequiredResult:
    """Ask, and expect a state back."""
    if context.request_state == "asked":
        return "state-ok"
    return _asking("confirm", "Please confirm", "asked", ok={"type": "boolean"})


@_tool
def test_input_required_result_multi_round(context: Context) -> str | InputRequiredResult:
    """Ask twice."""
    if context.request_state is None:
        return _asking("step1", "What is your name?", "first", name=_TEXT)
    if context.request_state == "first":
        return _asking("step2", "What is your favourite colour?", "second", color=_TEXT)
    return "Done."


@server.prompt()
def test_input_required_result_prompt(context: Context) -> str | InputRequiredResult:
    """Ask what the prompt is about."""
    return _ask_once(context, "user_context", "What is it about?", topic=_TEXT)


@asynccontextmanager
async def serving(served: MCPServer = server) -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = served.streamable_http_app()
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
