"""What every adapter does with a reply, given where things stand in its format."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable

from maf_gateway import jsondata, media
from maf_gateway.api.models.restoring import Originals, StreamedText
from maf_gateway.audit.record import Usage
from maf_gateway.jsondata import Json
from maf_gateway.model_api import BYTES_A_TOKEN, StoredId
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.echoes import EchoFilter

_EVENT_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_MAX_TEXTS = 10_000
_OPAQUE = ("encrypted_content", "signature")


def count(counts: Json, *path: str) -> int:
    """A number of tokens, or 0 where the provider gives none that can be believed."""
    for key in path:
        counts = counts.get(key) if isinstance(counts, dict) else None
    return counts if type(counts) is int and 0 <= counts < 2**32 else 0


def openai_usage(counts: Json, prompt: str, completion: str) -> Usage | None:
    """The prompt's count includes its cached tokens. Some totals have more than the two parts."""
    given, total = count(counts, prompt), count(counts, "total_tokens")
    if not (total := max(total, given + count(counts, completion))):
        return None
    cached = min(count(counts, f"{prompt}_details", "cached_tokens"), given)
    return Usage(input=given - cached, cached_input=cached, output=total - given)


def named_events(events: Iterable[Json]) -> bytes:
    """Server-sent events, each under the name that its data gives as `type`."""
    return b"".join(
        b"event: %s\ndata: %s\n\n" % (_event_name(event).encode(), jsondata.encode(event))
        for event in events
    )


def _event_name(event: Json) -> str:
    if not _EVENT_NAME.fullmatch(name := event["type"]):
        raise ValueError("an event has no valid type")
    return str(name)


def without_opaque(parts: Iterable[Json]) -> list[Json]:
    return [{key: value for key, value in part.items() if key not in _OPAQUE} for part in parts]


class BaseReply:
    """A reply with no text, no tool call and no stream."""

    def __init__(self, originals: Originals, echoes: EchoFilter, *, streams: bool = False) -> None:
        self.originals, self._echoes, self._streams = originals, echoes, streams
        self.messages: list[Json] = []
        self.created: list[StoredId] = []
        self.counted: Usage | None = None
        self.called: list[str] = []
        self.texts: dict[Hashable, StreamedText] = {}
        self._pieces = self._characters = 0

    def event(self, data: Json) -> bytes:
        raise TypeError("this reply is not a stream")

    def held_events(self) -> bytes:
        raise TypeError("this reply is not a stream")

    def whole(self, value: Json) -> Json:
        return value

    def finish(self, answer: Answer) -> bytes:
        if (answer.media_type == media.EVENTS) != self._streams:
            raise TypeError("the reply is not of the kind that was asked for")
        if self._streams:
            return self.held_events()
        value = self.whole(answer.value)
        self._characters = len(jsondata.encode(self.messages))
        return answer.body if value is answer.value else jsondata.encode(value)

    def usage(self, prompt_tokens: int) -> Usage:
        return self.counted or Usage(input=prompt_tokens, output=self.estimated_output)

    @property
    def estimated_output(self) -> int:
        """Each piece of a stream has at least one token."""
        return max(self._characters // BYTES_A_TOKEN, self._pieces)

    def tools_called(self) -> Iterable[str]:
        return (self.originals.aliases.get(name, name) for name in self.called)

    def note_piece(self, piece: str) -> None:
        self._pieces += bool(piece)
        self._characters += len(piece)

    def feed(self, key: Hashable, piece: str, *, is_answer: bool = False) -> str:
        """Takes a piece of the text that `key` names, and returns what may be sent of it now."""
        if (text := self.texts.get(key)) is None:
            if len(self.texts) == _MAX_TEXTS:
                raise ValueError("the reply has too many parts")
            in_json = is_answer and self.originals.answers_in_json
            text = self.texts[key] = StreamedText(self.originals, self._echoes, in_json=in_json)
        self.note_piece(piece)
        return text.feed(piece)

    def flush(self, key: Hashable) -> str:
        return text.flush() if (text := self.texts.get(key)) else ""

    def text_of(self, key: Hashable) -> str:
        return self.joined(text.pieces) if (text := self.texts.get(key)) else ""

    def joined(self, pieces: Iterable[str]) -> str:
        """A credential that came in pieces is whole only now."""
        return str(self._echoes.clean("".join(pieces))[0])
