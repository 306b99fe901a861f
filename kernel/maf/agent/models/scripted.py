"""A fake model for tests that returns scripted replies."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence

from maf import jsontext
from maf.agent.context import estimate_tokens, message_tokens
from maf.contracts import Json, ModelReply, ModelRequest, ToolCall, ToolRequest, Usage
from maf.errors import ModelError


class ScriptedModel:
    """Each reply is text, a ToolRequest, a list of them, an exception, or a function of the
    request.

    A conversation that already has n assistant messages gets reply n, and the last reply repeats.
    The model keeps no state, so one script serves any number of sessions and processes.
    """

    def __init__(self, *replies: Json) -> None:
        if not replies:
            raise ValueError("A script needs at least one reply.")
        self._replies = replies

    async def complete(self, request: ModelRequest) -> ModelReply:
        turn = sum(message["role"] == "assistant" for message in request.messages)
        reply = self._replies[min(turn, len(self._replies) - 1)]
        if callable(reply):
            reply = reply(request)
        if inspect.isawaitable(reply):
            reply = await reply
        if isinstance(reply, Exception):
            raise reply
        read = sum(map(message_tokens, request.messages))
        if isinstance(reply, str):
            if request.on_text:
                for word in re.findall(r"\S+\s*|\s+", reply):
                    request.on_text(word)
            return ModelReply(reply, usage=Usage(read, estimate_tokens(reply)))
        requests = map(_request, reply if isinstance(reply, Sequence) else [reply])
        calls = [
            ToolCall(f"call_{turn}_{n}", r.tool_name, jsontext.as_text(r.arguments))
            for n, r in enumerate(requests)
        ]
        return ModelReply(
            None, calls, Usage(read, sum(estimate_tokens(c.arguments) for c in calls))
        )


def _request(written: Json) -> ToolRequest:
    if isinstance(written, Mapping) and "tool" in written:
        return ToolRequest(written["tool"], written.get("arguments", {}))
    if isinstance(written, ToolRequest):
        return written
    raise ModelError("A scripted reply is text, or calls such as {tool: NAME, arguments: {…}}.")
