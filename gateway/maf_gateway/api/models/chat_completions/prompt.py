"""A chat request: what it offers the model, and what in it cannot be scanned."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from maf_gateway.api.models.chat_completions.reply import ChatReply
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply
from maf_gateway.upstreams.echoes import EchoFilter

_ASSUMED_REPLY_TOKENS = 1024

# These are the program's own words and ids, which masking would break.
_NOT_SCANNED = (
    *("model", "tools", "tool_choice", "functions", "function_call", "response_format"),
    *("seed", "logit_bias"),
    *(f"messages[].{key}" for key in ("role", "tool_call_id", "function_call.name")),
    *(f"messages[].tool_calls[].{key}" for key in ("id", "function.name", "custom.name")),
    *(f"messages[].content[].{key}" for key in ("image_url", "input_audio.data")),
    *(f"messages[].content[].file.{key}" for key in ("file_data", "file_id")),
)


class _Named(msgspec.Struct):
    name: str


class _Offer(msgspec.Struct):
    function: _Named | None = None
    custom: _Named | None = None


class _Part(msgspec.Struct):
    type: str
    image_url: Any = None
    input_audio: Any = None
    file: Any = None

    @property
    def is_text(self) -> bool:
        return self.type in ("text", "refusal") and not (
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


class ChatPrompt:
    not_scanned = _NOT_SCANNED

    def __init__(self, body: Json) -> None:
        try:
            request = self._request = msgspec.convert(body, _Request)
        except msgspec.ValidationError as error:
            raise Refusal(Code.ERR721, f"This is not a chat completion request: {error}.") from None
        offers = [named for tool in request.tools or () for named in (tool.function, tool.custom)]
        parts = (p for m in request.messages if isinstance(m.content, list) for p in m.content)
        most = request.max_completion_tokens or request.max_tokens or _ASSUMED_REPLY_TOKENS
        self.model, self.reply_tokens = request.model, min(max(most, 1), 2**24)
        self.offered = frozenset(n.name for n in (*offers, *(request.functions or ())) if n)
        self.is_all_text = all(part.is_text for part in parts)

    def for_provider(self, masked: Json, model: str) -> Json:
        sent = masked | {"model": model}
        for message, original in zip(
            sent.get("messages", ()), self._request.messages, strict=False
        ):
            # Providers allow no placeholder in a speaker's name.
            if message.get("name") != original.name:
                message.pop("name", None)
        if self._request.stream:
            sent["stream_options"] = (sent.get("stream_options") or {}) | {"include_usage": True}
        return sent

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        wants_usage = bool((self._request.stream_options or {}).get("include_usage"))
        return ChatReply(
            originals, echoes, streams=bool(self._request.stream), wants_usage=wants_usage
        )
