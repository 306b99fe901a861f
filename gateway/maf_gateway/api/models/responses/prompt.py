"""A Responses request: its tools, what it names at the provider, and what cannot be scanned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from maf_gateway.api.models import prompt
from maf_gateway.api.models.paths import Paths
from maf_gateway.api.models.responses.reply import BUILT_IN_CALLS, ResponsesReply, StoredReply
from maf_gateway.api.models.restoring import Originals
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply, StoredId, Target
from maf_gateway.upstreams.echoes import EchoFilter

_ITEMS = ("input[]", "items[]")
_PARTS = [f"{item}.{key}" for item in _ITEMS for key in ("content[]", "output[]", "output")]
_TOOLS = ("tools[]", "tools[].tools[]", "input[].tools[]", "tool_choice", "tool_choice.tools[]")
# These are the program's own words and ids, which masking would break.
_NOT_SCANNED: tuple[str, ...] = (
    *("model", "tools", "tool_choice", "text", "previous_response_id", "conversation", "prompt.id"),
)
_OF_ITEMS = tuple(f"{at}.{key}" for at in _ITEMS for key in ("id", "call_id", "namespace", "tools"))
_MEDIA = tuple(f"{part}.{key}" for part in _PARTS for key in ("image_url", "file_id", "file_url"))
_PATHS = {
    prompt.TOOL_NAME: [f"{at}.name" for at in (*_TOOLS, *_ITEMS)],
    prompt.OPAQUE: [
        *(f"{item}.{key}" for item in _ITEMS for key in ("encrypted_content", "fingerprint")),
        *(f"{at}.{key}" for at in _PARTS for key in ("image_url", "file_data", "input_audio.data")),
        # These are credentials for a server that the provider calls, under a grant.
        "tools[].authorization",
    ],
}
_MEDIA_KEYS = ("image_url", "file_id", "file_url", "file_data", "input_audio")
_RUN_BY_THE_CLIENT = {
    "apply_patch", "computer", "computer_use", "custom", "function", "local_shell", "namespace",
}  # fmt: skip


class _Tool(msgspec.Struct):
    type: str = "function"
    name: str | None = None
    tools: list[_Tool] | None = None
    environment: Any = None
    execution: str | None = None

    @property
    def called_as(self) -> str | None:
        kind = "computer" if self.type.startswith("computer_use") else self.type
        return call if (call := f"{kind}_call") in BUILT_IN_CALLS else self.name

    @property
    def runs_at_provider(self) -> bool:
        if self.type == "shell":
            return isinstance(self.environment, dict) and self.environment.get("type") != "local"
        if self.type == "tool_search":
            return self.execution != "client"
        return prompt.unversioned(self.type) not in _RUN_BY_THE_CLIENT


class _Item(msgspec.Struct):
    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: Any = None
    output: Any = None
    result: Any = None
    encrypted_content: str | None = None
    tools: list[_Tool] | None = None

    @property
    def is_text(self) -> bool:
        held = (self.content, self.output)
        parts = (part for one in held for part in (one if isinstance(one, list) else [one]))
        has_media = any(isinstance(p, dict) and any(map(p.get, _MEDIA_KEYS)) for p in parts)
        return not (has_media or (self.type == "image_generation_call" and self.result))

    @property
    def is_reference(self) -> bool:
        return self.type == "item_reference" or not (self.type or self.role)


class _Identified(msgspec.Struct):
    id: str


class _Prompt(msgspec.Struct):
    variables: dict[str, Any] | None = None


class _Request(msgspec.Struct):
    model: str
    input: str | list[_Item] | None = None
    tools: list[_Tool] | None = None
    stream: bool | None = None
    store: bool | None = None
    background: bool | None = None
    max_output_tokens: int | None = None
    previous_response_id: str | None = None
    conversation: str | _Identified | None = None
    prompt: _Prompt | None = None
    text: dict[str, Any] | None = None


class _Items(msgspec.Struct):
    items: list[_Item] | None = None


class _WithItems(prompt.BasePrompt):
    not_scanned, paths = _NOT_SCANNED, Paths(_PATHS)

    def _read_items(self, items: list[_Item], tools: Iterable[_Tool], objects: list[str]) -> None:
        self.references = [
            *(StoredId("object", name) for name in objects),
            *(StoredId("item", item.id or "") for item in items if item.is_reference),
        ]
        # The provider fills in a reasoning item from its store.
        self.mentions = [
            StoredId("item", item.id)
            for item in items
            if item.type == "reasoning" and item.id and not item.encrypted_content
        ]
        # What an MCP server lists is not offered by the request.
        added = (item.tools or () for item in items if item.type != "mcp_list_tools")
        every = list(_flattened([*tools, *(tool for listed in added for tool in listed)]))
        self.offered = frozenset(filter(None, (tool.called_as for tool in every)))
        types = {prompt.unversioned(tool.type) for tool in every if tool.runs_at_provider}
        self.provider_tools = sorted(types)
        self.unscannable = None if all(item.is_text for item in items) else prompt.MEDIA
        self.not_scanned += _MEDIA if self.unscannable else ()


class ResponsesPrompt(_WithItems):
    endpoint = "responses"

    def __init__(self, body: Json) -> None:
        request = self._request = prompt.parsed(body, _Request, "a Responses request")
        if request.background:
            detail = "A background response cannot be charged or checked. Leave out 'background'."
            raise Refusal(Code.ERR721, detail)
        self.model, self.streams = request.model, bool(request.stream)
        self.reply_tokens = prompt.reply_tokens(request.max_output_tokens)
        given = request.conversation
        conversation = given.id if isinstance(given, _Identified) else given
        items = request.input if isinstance(request.input, list) else []
        self.not_scanned += _OF_ITEMS if items else ()
        if request.prompt:
            items = [
                *items,
                _Item(role="user", content=[*(request.prompt.variables or {}).values()]),
            ]
        objects = [name for name in (request.previous_response_id, conversation) if name]
        self._read_items(items, request.tools or (), objects)
        self.extends = StoredId("object", conversation) if conversation else None
        if request.prompt:
            # A stored prompt can bring tools of its own.
            self.provider_tools = [*self.provider_tools, "prompt"]
        super().__init__(body)

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        written = (self._request.text or {}).get("format")
        is_json = isinstance(written, dict) and str(written.get("type")).startswith("json")
        restorer = Originals(originals, self.aliases, answers_in_json=is_json)
        reply = ResponsesReply(restorer, echoes, streams=self.streams)
        reply.is_stored = self._request.store is not False
        return reply


class CompactionPrompt(ResponsesPrompt):
    endpoint = "responses/compact"

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        return StoredReply(Originals(originals, self.aliases, answers_in_json=False), echoes)


class TokenCountPrompt(CompactionPrompt):
    endpoint = "responses/input_tokens"

    def __init__(self, body: Json) -> None:
        super().__init__(body)
        self.reply_tokens = self.extends = None


class StoredPrompt(_WithItems):
    """A request to create a conversation, or about a stored response or conversation."""

    def __init__(self, method: str, route: str, ids: Mapping[str, str], body: Json) -> None:
        items = prompt.parsed(body, _Items, "a request about a conversation").items or []
        self.not_scanned += _OF_ITEMS
        subject = [ids["id"]] if ids else []
        self._read_items(items, (), subject)
        super().__init__(body)
        self.endpoint, self._creates = f"{method} {route}", not ids
        self.target = Target(method, f"/{route.format_map(ids)}")
        if ids and method == "POST":
            self.extends = self.references[0]
        elif method == "DELETE" and len(ids) == 1:
            self.deletes = self.references[0]

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        reply = StoredReply(Originals(originals, self.aliases, answers_in_json=False), echoes)
        reply.is_new = self._creates
        return reply


def _flattened(tools: Iterable[_Tool]) -> Iterator[_Tool]:
    for tool in tools:
        yield tool
        yield from _flattened(tool.tools or ())
