"""What the pipeline needs from the adapter for a model API. It knows no format itself."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.echoes import EchoFilter

BYTES_A_TOKEN = 4

MALFORMED = (AttributeError, LookupError, TypeError)
"""What a Reply raises on an answer that is not in its format."""


class Reply(Protocol):
    messages: list[Json]
    """What the model said, for the audit."""

    def event(self, data: Json) -> Json:
        """Takes one event of a stream, and returns what may be sent on now, if anything."""

    def finish(self, answer: Answer) -> Json:
        """The whole reply, or the list of events that were held back."""

    def tokens(self, prompt_tokens: int) -> int:
        """As the provider counted them, or else an estimate."""

    def tools_called(self) -> Iterable[str]: ...


class Prompt(Protocol):
    model: str
    offered: frozenset[str]
    """The names of the tools that the request offers the model."""
    is_all_text: bool
    reply_tokens: int
    not_scanned: tuple[str, ...]
    """The paths of the fields that are exempt from masking."""

    def for_provider(self, masked: Json, model: str) -> Json: ...

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        """`originals` are the values that were masked in this prompt, by their placeholders.

        Each event has passed `echoes`. What is joined from several must pass it again.
        """
