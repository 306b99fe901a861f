"""The targets by name, and one try of one of them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from testbed.fuzz import from_agents, from_files, from_upstreams, masking
from testbed.fuzz.choices import Choices
from testbed.fuzz.harness import Harness, OracleError, origin_of

TARGETS: dict[str, Callable[[Harness, Choices], Awaitable[None]]] = {
    target.__name__: target
    for target in (
        *(
            from_agents.proxy_request,
            from_agents.mcp_request,
            from_agents.prompt,
            from_agents.token,
        ),
        *(from_upstreams.tool_reply, from_upstreams.event_stream, from_upstreams.mcp_reply),
        *(from_upstreams.completion, from_upstreams.streamed_text),
        *(from_files.policy, from_files.openapi, from_files.mcp_import),
        masking.masking,
    )
}


async def failure_of(harness: Harness, target: str, data: bytes) -> str | None:
    try:
        await TARGETS[target](harness, Choices(data))
    except OracleError as error:
        return str(error)
    except Exception as error:
        return origin_of(error)
    return None
