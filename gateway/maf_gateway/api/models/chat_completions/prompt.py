"""A chat request: what it offers the model, and what in it cannot be scanned."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Annotated, Any

import msgspec

from maf_gateway.api.models import prompt
from maf_gateway.api.models.chat_completions.reply import ChatReply
from maf_gateway.api.models.paths import Paths
from maf_gateway.api.models.restoring import Originals
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply, StoredId
from maf_gateway.upstreams.echoes import EchoFilter

# These are the program's own words and ids, which masking would break.
_NOT_SCANNED: tuple[str, ...] = (
    *("model", "tools", "tool_choice", "functions", "function_call", "response_format"),
    *("seed", "logit_bias"),
    *(f"messages[].{key}" for key in ("role", "tool_call_id", "function_call.name")),
    *(f"messages[].tool_calls[].{key}" for key in ("id", "function.name", "custom.name")),
)
_MEDIA = (
    *(f"messages[].content[].{key}" for key in ("image_url", "input_audio.data")),
    *(f"messages[].content[].file.{key}" for key in ("file_data", "file_id")),
)
_CALLS = ("tools[]", "tool_choice", "tool_choice.allowed_tools.tools[]", "messages[].tool_calls[]")
_PATHS = {
    prompt.TOOL_NAME: [
        *(f"{at}.{kind}.name" for at in _CALLS for kind in ("function", "custom")),
        *("functions[].name", "function_call.name", "messages[].function_call.name"),
    ],
    prompt.SIGNATURE: [
        f"messages[].{key}[].signature" for key in ("reasoning_details", "thinking_blocks")
    ],
    prompt.OPAQUE: [
        f"messages[].{key}"
        for key in (
            "extra_content.google.thought_signature",
            "tool_calls[].extra_content.google.thought_signature",
            *("reasoning_details[].data", "thinking_blocks[].data"),
            *(f"content[].{at}" for at in ("image_url.url", "input_audio.data", "file.file_data")),
        )
    ],
}


class _Named(msgspec.Struct):
    name: str


class _Offer(msgspec.Struct):
    type: str = "function"
    function: _Named | None = None
    custom: _Named | None = None


class _Part(msgspec.Struct):
    type: str
    image_url: Any = None
    input_audio: Any = None
    file: Any = None

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "refusal", "thinking") and not (
            self.image_url or self.input_audio or self.file
        )


class _Message(msgspec.Struct):
    role: Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_]{1,32}\Z")] | None = None
    name: Any = None
    content: str | list[_Part] | None = None


class _Request(msgspec.Struct):
    model: str
    messages: list[_Message]
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    tools: list[_Offer] | None = None
    functions: list[_Named] | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    n: int | None = None
    response_format: dict[str, Any] | None = None
    web_search_options: Any = None


class ChatPrompt(prompt.BasePrompt):
    endpoint, not_scanned, paths = "chat/completions", _NOT_SCANNED, Paths(_PATHS)

    def __init__(self, body: Json) -> None:
        request = self._request = prompt.parsed(body, _Request, "a chat completion request")
        tools = request.tools or ()
        offers = [named for tool in tools for named in (tool.function, tool.custom)]
        parts = (p for m in request.messages if isinstance(m.content, list) for p in m.content)
        most = request.max_completion_tokens or request.max_tokens
        self.model, self.streams = request.model, bool(request.stream)
        self.reply_tokens = prompt.reply_tokens(most, request.n)
        self.offered = frozenset(n.name for n in (*offers, *(request.functions or ())) if n)
        self.unscannable = None if all(part.is_text for part in parts) else prompt.MEDIA
        self.not_scanned += _MEDIA if self.unscannable else ()
        types = {tool.type for tool in tools} - {"function", "custom"}
        types |= {"web_search"} if request.web_search_options is not None else set()
        self.provider_tools = sorted(map(prompt.unversioned, types))
        super().__init__(body)

    def for_provider(self, masked: Json, model: str, issued: Collection[StoredId]) -> Json:
        sent = super().for_provider(masked, model, issued)
        names = {name: alias for alias, name in self.aliases.items()}
        messages = zip(sent.get("messages", ()), self._request.messages, strict=False)
        for message, original in messages:
            # Providers allow no placeholder in a speaker's name.
            if message.get("name") != original.name:
                message.pop("name", None)
            elif isinstance(original.name, str) and original.name in names:
                message["name"] = names[original.name]
        if self.streams:
            sent["stream_options"] = (sent.get("stream_options") or {}) | {"include_usage": True}
        return sent

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        request = self._request
        is_json = str((request.response_format or {}).get("type")).startswith("json")
        restorer = Originals(originals, self.aliases, answers_in_json=is_json)
        reply = ChatReply(restorer, echoes, streams=self.streams)
        reply.wants_usage = bool((request.stream_options or {}).get("include_usage"))
        return reply
