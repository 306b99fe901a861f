"""A chat request: what it offers the model, and what in it cannot be scanned."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import msgspec

from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_pii import Fields

BYTES_A_TOKEN = 4

_ASSUMED_REPLY_TOKENS = 1024

# These are the program's own words and ids, which masking would break.
NOT_SCANNED = Fields(
    exempt=[
        *("model", "tools", "tool_choice", "functions", "function_call", "response_format"),
        *("seed", "logit_bias"),
        *(f"messages[].{key}" for key in ("role", "tool_call_id", "function_call.name")),
        *(f"messages[].tool_calls[].{key}" for key in ("id", "function.name", "custom.name")),
        *(f"messages[].content[].{key}" for key in ("image_url", "input_audio.data")),
        *(f"messages[].content[].file.{key}" for key in ("file_data", "file_id")),
    ]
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


class Prompt(NamedTuple):
    model: str
    streams: bool
    wants_usage: bool
    offered: frozenset[str]
    is_all_text: bool
    reply_tokens: int


def read_prompt(value: Json) -> Prompt:
    try:
        request = msgspec.convert(value, _Request)
    except msgspec.ValidationError as error:
        raise Refusal(Code.ERR721, f"This is not a chat completion request: {error}.") from None
    offers = [named for offer in request.tools or () for named in (offer.function, offer.custom)]
    parts = (p for m in request.messages if isinstance(m.content, list) for p in m.content)
    most = request.max_completion_tokens or request.max_tokens or _ASSUMED_REPLY_TOKENS
    return Prompt(
        request.model,
        bool(request.stream),
        bool((request.stream_options or {}).get("include_usage")),
        frozenset(named.name for named in (*offers, *(request.functions or ())) if named),
        all(part.is_text for part in parts),
        min(max(most, 1), 2**24),
    )
