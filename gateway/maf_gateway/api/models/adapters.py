"""Each endpoint that takes a prompt, by its path beneath a provider's base URL."""

from __future__ import annotations

from maf_gateway.api.models.chat_completions.prompt import ChatPrompt
from maf_gateway.api.models.embeddings import EmbeddingsPrompt
from maf_gateway.api.models.messages.prompt import MessageCountPrompt, MessagesPrompt
from maf_gateway.api.models.prompt import BasePrompt
from maf_gateway.api.models.responses.prompt import (
    CompactionPrompt,
    ResponsesPrompt,
    TokenCountPrompt,
)

ADAPTERS: dict[str, type[BasePrompt]] = {
    adapter.endpoint: adapter
    for adapter in (
        *(ChatPrompt, ResponsesPrompt, CompactionPrompt, TokenCountPrompt, EmbeddingsPrompt),
        *(MessagesPrompt, MessageCountPrompt),
    )
}
