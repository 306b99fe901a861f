"""A Messages request: its tools, its signed thinking, and what in it cannot be scanned."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from maf_gateway.api.models import prompt
from maf_gateway.api.models.messages.reply import MessagesReply
from maf_gateway.api.models.paths import Paths
from maf_gateway.api.models.reply import BaseReply
from maf_gateway.api.models.restoring import Originals
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply, StoredId
from maf_gateway.upstreams.echoes import EchoFilter

_BLOCK = "messages[].content[]"
_BLOCKS = (_BLOCK, f"{_BLOCK}.content[]")
# These are the program's own words and ids, which masking would break.
_NOT_SCANNED: tuple[str, ...] = (
    *("model", "tools", "tool_choice", "output_config", "output_format", "container", "thread"),
)
_MEDIA = tuple(f"{block}.source.{key}" for block in _BLOCKS for key in ("url", "file_id"))
_PATHS = {
    prompt.TOOL_NAME: [
        *("tools[].name", "tool_choice.name"),
        *(f"{_BLOCK}.{key}" for key in ("name", "tool.name", "tool.definition.name")),
        *(f"{_BLOCK}.{at}[].tool_name" for at in ("content", "content.tool_references")),
    ],
    prompt.IDENTIFIER: [f"{_BLOCK}.id", f"{_BLOCK}.tool_use_id"],
    prompt.SIGNATURE: [f"{_BLOCK}.signature"],
    prompt.OPAQUE: [
        *(f"{_BLOCK}.{key}" for key in ("data", "citations[].encrypted_index")),
        *(f"{block}.encrypted_content" for block in _BLOCKS),
        *(f"{_BLOCK}.content.{key}" for key in ("encrypted_content", "encrypted_stdout")),
        "resumption.token",
        # This is the credential for a server that the provider calls, under a grant.
        "mcp_servers[].authorization_token",
    ],
    prompt.ENCODED_MEDIA: [f"{block}.source.data" for block in _BLOCKS],
}
_TOOLSETS = {"browser_toolset", "computer_toolset"}
_RUN_BY_THE_CLIENT = {"bash", "computer", "custom", "memory", "text_editor", *_TOOLSETS}
# Each of these makes the provider use a server or a model that the policy has not granted.
_FEATURES = {"mcp_servers": "mcp", "fallbacks": "fallbacks"}


class _Tool(msgspec.Struct):
    type: str | None = None
    name: str | None = None


class _Added(msgspec.Struct):
    definition: _Tool | None = None


class _Addition(msgspec.Struct):
    tool: _Added


class _Message(msgspec.Struct):
    content: str | list[dict[str, Any]]


class _Container(msgspec.Struct):
    id: str | None = None


class _Thread(msgspec.Struct):
    previous_message_id: str | None = None


class _Request(msgspec.Struct):
    model: str
    messages: list[_Message]
    system: str | list[dict[str, Any]] | None = None
    tools: list[_Tool] | None = None
    stream: bool | None = None
    max_tokens: int | None = None
    container: str | _Container | None = None
    thread: _Thread | None = None
    output_config: dict[str, Any] | None = None
    output_format: Any = None


class MessagesPrompt(prompt.BasePrompt):
    api = "anthropic"
    endpoint, longest_name = "v1/messages", 128
    not_scanned, paths = _NOT_SCANNED, Paths(_PATHS)

    def __init__(self, body: Json) -> None:
        request = prompt.parsed(body, _Request, "a Messages request")
        self.model, self.streams = request.model, bool(request.stream)
        self.reply_tokens = prompt.reply_tokens(request.max_tokens)
        self._is_json = bool(request.output_format or (request.output_config or {}).get("format"))
        blocks = list(_blocks([request.system, *(one.content for one in request.messages)]))
        additions = [block for block in blocks if block.get("type") == "tool_addition"]
        added = prompt.parsed(additions, list[_Addition], "a Messages request")
        tools = [*(request.tools or ()), *filter(None, (one.tool.definition for one in added))]
        types = {prompt.unversioned(tool.type or "custom") for tool in tools}
        self.offered = frozenset(tool.name for tool in tools if tool.name) | (types & _TOOLSETS)
        types = {"mcp" if name == "mcp_toolset" else name for name in types - _RUN_BY_THE_CLIENT}
        types.update(name for key, name in _FEATURES.items() if body.get(key))
        types.update(block["type"] for block in additions)
        self.provider_tools = sorted(types)
        self.unscannable = prompt.MEDIA if any(map(_is_media, blocks)) else None
        self.not_scanned += _MEDIA if self.unscannable else ()
        given = request.container
        container = given.id if isinstance(given, _Container) else given
        named = (container, request.thread and request.thread.previous_message_id)
        self.references = [StoredId("object", name) for name in named if name]
        self._is_stored = request.thread is not None
        super().__init__(body)

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        restorer = Originals(originals, self.aliases, answers_in_json=self._is_json)
        reply = MessagesReply(restorer, echoes, streams=self.streams)
        reply.is_stored = self._is_stored
        return reply


class MessageCountPrompt(MessagesPrompt):
    endpoint = "v1/messages/count_tokens"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self.reply_tokens, self.streams = None, False

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        return BaseReply(Originals({}, {}, answers_in_json=False), echoes)


def _blocks(value: Json) -> Iterator[dict[str, Json]]:
    """With those inside a tool's result, a document or a compaction."""
    if isinstance(value, list):
        for item in value:
            yield from _blocks(item)
    elif isinstance(value, dict):
        yield value
        source = value.get("source")
        yield from _blocks(
            [
                value.get("content"),
                value.get("tool_changes"),
                isinstance(source, dict) and source.get("content"),
            ]
        )


def _is_media(block: dict[str, Json]) -> bool:
    source = block.get("source")
    is_text = not isinstance(source, dict) or source.get("type") in ("text", "content")
    return not is_text or bool(block.get("file_id"))
