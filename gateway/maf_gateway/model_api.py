"""What the pipeline needs from the adapter for a model API. It knows no format itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from maf_gateway.audit.record import Usage
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.echoes import EchoFilter

BYTES_A_TOKEN = 4
NOT_THE_AGENTS = "a stored object is not the agent's"

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What a Reply raises on an answer that is not in its format."""


class ProviderError(Exception):
    """The provider has ended its stream with this error event."""

    def __init__(self, event: Json) -> None:
        super().__init__()
        self.event = event


class Target(NamedTuple):
    """Where a request goes, beneath the model's `base_url`."""

    method: str
    path: str
    query: str = ""
    headers: tuple[tuple[str, str], ...] = ()


class StoredId(NamedTuple):
    """Names something that the provider keeps."""

    kind: Literal["object", "item", "signature"]
    """An object is a response, conversation, thread or container. An item is a part of one."""
    id: str


class Reply(Protocol):
    messages: list[Json]
    """What the model said, for the audit."""
    created: list[StoredId]

    def event(self, data: Json) -> bytes:
        """Takes one event of a stream, and returns the events that may be sent on now."""

    def finish(self, answer: Answer) -> bytes:
        """The whole reply, or the events that were held back."""

    def usage(self, prompt_tokens: int) -> Usage:
        """As the provider counted it, or else an estimate."""

    def tools_called(self) -> Iterable[str]: ...


class Prompt(Protocol):
    api: Literal["openai", "anthropic"]
    endpoint: str
    """The audit's name for this kind of request."""
    target: Target
    model: str | None
    """None if it goes to the model that its first reference was made with."""
    streams: bool
    offered: Collection[str]
    """The names of the tools that the request offers the model."""
    aliases: dict[str, str]
    """The real name of each tool that the provider knows by another."""
    provider_tools: Collection[str]
    """What the request asks the provider to run by itself."""
    references: Sequence[StoredId]
    """These must be the caller's own."""
    mentions: Sequence[StoredId]
    """These must be nobody else's."""
    extends: StoredId | None
    deletes: StoredId | None
    unscannable: str | None
    """What it holds that is not text."""
    reply_tokens: int | None
    """The most that the reply may have, or None if the request uses no tokens."""
    not_scanned: tuple[str, ...]
    """The paths of the fields that are exempt from masking."""
    is_embedding: bool

    def signatures_broken_in(self, masked: Json) -> list[StoredId]: ...

    def for_provider(self, masked: Json, model: str, issued: Collection[StoredId]) -> Json:
        """A text whose signature the provider has `issued` goes back as it came."""

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        """`originals` are the values that the provider knows by their placeholders.

        Each event has passed `echoes`. What is joined from several must pass it again.
        """
