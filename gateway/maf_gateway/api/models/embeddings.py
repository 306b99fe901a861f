"""The adapter for OpenAI's Embeddings API."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from maf_gateway.api.models.prompt import BasePrompt, parsed
from maf_gateway.api.models.reply import BaseReply, openai_usage
from maf_gateway.api.models.restoring import Originals
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply
from maf_gateway.upstreams.echoes import EchoFilter


class _Request(msgspec.Struct):
    model: str
    input: str | list[Any]


class EmbeddingsPrompt(BasePrompt):
    endpoint, is_embedding, reply_tokens = "embeddings", True, 0
    not_scanned = ("model", "dimensions", "encoding_format")

    def __init__(self, body: Json) -> None:
        request = parsed(body, _Request, "an embeddings request")
        super().__init__(body)
        self.model = request.model
        if isinstance(request.input, list) and not all(type(i) is str for i in request.input):
            self.unscannable = "Token ids (in LangChain, set check_embedding_ctx_length=False)"

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        return _EmbeddingsReply(Originals({}, {}, answers_in_json=False), echoes)


class _EmbeddingsReply(BaseReply):
    def whole(self, value: Json) -> Json:
        if not isinstance(value["data"], list):
            raise TypeError("the reply has no embeddings")
        self.counted = openai_usage(value.get("usage"), "prompt_tokens", "completion_tokens")
        return value
