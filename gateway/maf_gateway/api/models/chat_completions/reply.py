"""A chat completion, whole or in chunks. Tool calls, and all that follows them, are held back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from maf_gateway import jsondata
from maf_gateway.api.models.reply import BaseReply, openai_usage
from maf_gateway.api.models.restoring import Originals
from maf_gateway.jsondata import Json
from maf_gateway.model_api import ProviderError, StoredId
from maf_gateway.upstreams.echoes import EchoFilter

_KINDS = ("function", "custom")
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning")


@dataclass
class _Choice:
    has_role: bool = False
    has_ended: bool = False
    envelope: Json = None
    """That of a chunk with a delta. Azure's annotations have one that SDKs skip."""
    calls: list[Json] = field(default_factory=list)
    """Strings that come in pieces are lists."""
    by_index: dict[object, Json] = field(default_factory=dict)
    legacy: Json = field(default_factory=dict)
    """The older `function_call`."""

    def call_of(self, piece: Json) -> Json:
        """Some providers give every call one index, or none. A new id and a name then start one."""
        call = self.by_index.get(index := piece.get("index"))
        is_named = any(part.get("name") for part in _parts_of(piece))
        if call is None or (is_named and piece.get("id") and piece["id"] != call.get("id")):
            call = self.by_index[index] = {}
            self.calls.append(call)
        return call


class ChatReply(BaseReply):
    def __init__(self, originals: Originals, echoes: EchoFilter, *, streams: bool) -> None:
        super().__init__(originals, echoes, streams=streams)
        self.wants_usage = self._is_done = False
        self._choices = defaultdict[int, _Choice](_Choice)
        self._held: list[Json] = []

    def whole(self, value: Json) -> Json:
        self.counted = openai_usage(value.get("usage"), "prompt_tokens", "completion_tokens")
        value = self.originals.in_value(value)
        for choice in value["choices"]:
            self._note(choice["message"])
            self._note_signatures(choice["message"])
        return value

    def event(self, data: Json) -> bytes:
        if data == "[DONE]":
            self._is_done = True
            return b""
        if data.get("error"):
            raise ProviderError(data)
        if usage := data.get("usage"):
            self.counted = openai_usage(usage, "prompt_tokens", "completion_tokens")
        if not (choices := data.get("choices") if usage else data["choices"]):
            if not (usage or self._held):
                return _events([data])
            # The gateway asks for the usage, whether or not its client has.
            if self.wants_usage or not usage:
                self._held.append(data)
            return b""
        now: list[Json] = []
        later: list[Json] = []
        for choice in choices:
            if self._take(data, choice):
                (later if self._choices[choice.get("index", 0)].has_ended else now).append(choice)
        if later or (usage and not now):
            self._held.append(data | {"choices": later})
        return _events([data | {"choices": now}]) if now else b""

    def held_events(self) -> bytes:
        """Check `tools_called` before any of this is sent."""
        states = self._choices.values()
        if not (self._is_done or (states and all(state.has_ended for state in states))):
            raise LookupError("the stream broke off")
        chunks = []
        for index, state in self._choices.items():
            delta: Json = {}
            if state.legacy:
                delta["function_call"] = self._whole_call(state.legacy)["function"]
            if state.calls:
                calls = enumerate(map(self._whole_call, state.calls))
                delta["tool_calls"] = [call | {"index": at} for at, call in calls]
            delta = self.originals.in_value(delta)
            self._note({"role": "assistant", "content": self.text_of((index, "content"))} | delta)
            if delta := delta | self._rest(index, {}):
                ending = {"index": index, "delta": delta, "finish_reason": None}
                chunks.append(state.envelope | {"choices": [ending]})
        return _events([*chunks, *self._held]) + b"data: [DONE]\n\n"

    def _take(self, chunk: Json, choice: Json) -> bool:
        """Restores a choice's text and takes its tool calls. False if nothing else is in it."""
        state = self._choices[index := choice.get("index", 0)]
        state.has_ended |= bool(choice.get("finish_reason"))
        if (delta := choice.get("delta")) is None:
            return True
        state.envelope = state.envelope or {k: v for k, v in chunk.items() if k != "usage"}
        # SDKs join the role from every chunk that has one.
        if not state.has_role:
            state.has_role, delta["role"] = True, delta.get("role") or "assistant"
        elif delta.get("role"):
            del delta["role"]
        has_calls = self._hold_calls(state, delta)
        for key, value in delta.items():
            if key in _TEXTS and isinstance(value, str):
                delta[key] = self.feed((index, key), value, is_answer=key == "content")
            elif key == "content" and value:
                self._feed_parts(index, value)
            elif isinstance(value, list | dict):
                self._note_signatures({key: value})
                self.note_piece("" if delta.get("reasoning") else " ")
        if choice.get("finish_reason"):
            delta.update(self._rest(index, delta))
        others = (value for key, value in choice.items() if key not in ("index", "delta"))
        return not has_calls or any(delta.values()) or any(others)

    def _hold_calls(self, state: _Choice, delta: Json) -> bool:
        pieces = delta.pop("tool_calls") if delta.get("tool_calls") else ()
        legacy = delta.pop("function_call") if delta.get("function_call") else None
        for piece in pieces:
            self._extend(state.call_of(piece), piece)
        if legacy:
            self._extend(state.legacy, {"function": legacy})
        return bool(pieces or legacy)

    def _feed_parts(self, index: int, parts: Iterable[Json], key: str = "content") -> None:
        """Mistral streams `content` as a list of parts, and its reasoning as a list within one."""
        for part in parts:
            if isinstance(part.get("text"), str):
                part["text"] = self.feed((index, key), part["text"], is_answer=key == "content")
            elif isinstance(part.get("thinking"), list):
                self._feed_parts(index, part["thinking"], "reasoning")

    def _rest(self, index: int, delta: Json) -> Json:
        """The texts of `delta`, each with the end that was kept back."""
        ended = {}
        for key in _TEXTS:
            if rest := self.flush((index, key)):
                start = delta.get(key) or ""
                is_list = isinstance(start, list)
                ended[key] = [*start, {"type": "text", "text": rest}] if is_list else start + rest
        return ended

    def _extend(self, call: Json, piece: Json) -> None:
        for name, value in piece.items():
            if name in _KINDS:
                for part, text in (value or {}).items():
                    call.setdefault(name, {}).setdefault(part, []).append(text or "")
                    self.note_piece(text or "")
            elif value is not None and not call.get(name):
                call[name] = value

    def _whole_call(self, call: Json) -> Json:
        for kind in _KINDS:
            if parts := call.get(kind):
                # Some providers repeat the whole name in every chunk.
                parts["name"] = dict.fromkeys(parts.get("name", ()))
                call[kind] = {part: self.joined(pieces) for part, pieces in parts.items()}
        return call

    def _note(self, message: Json) -> None:
        self.messages.append(message)
        self.called += (str(call.get("name")) for call in _calls_in(message))

    def _note_signatures(self, message: Json) -> None:
        for key in ("reasoning_details", "thinking_blocks"):
            signatures = (part.get("signature") for part in message.get(key) or ())
            self.created += (StoredId("signature", str(one)) for one in signatures if one)


def _events(chunks: Iterable[Json]) -> bytes:
    return b"".join([b"data: %s\n\n" % jsondata.encode(chunk) for chunk in chunks])


def _parts_of(call: Json) -> list[Json]:
    return [call[kind] for kind in _KINDS if call.get(kind)]


def _calls_in(message: Json) -> Iterator[Json]:
    for call in message.get("tool_calls") or ():
        yield from _parts_of(call) or [{}]
    if message.get("function_call"):
        yield message["function_call"]
