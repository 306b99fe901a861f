"""A model's reply, whole or in chunks. Tool calls are held back, and placeholders undone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from maf_gateway import jsondata, media
from maf_gateway.jsondata import Json
from maf_gateway.model_api import BYTES_A_TOKEN
from maf_gateway.upstreams.answer import Answer
from maf_gateway.upstreams.echoes import EchoFilter, StreamFilter
from maf_pii import PLACEHOLDER

_CALLS = ("tool_calls", "function_call")
_KINDS = ("function", "custom")
_UNFINISHED = re.compile(r"<(?:[A-Z][A-Z0-9_]{0,64}[0-9a-f]{0,10})?\Z")
_LONGEST_PLACEHOLDER = 80


@dataclass
class _Choice:
    echoes: StreamFilter
    text: list[str] = field(default_factory=list)
    unsent: str = ""
    calls: list[Json] = field(default_factory=list)
    """Strings that come in pieces are lists."""
    by_index: dict[object, Json] = field(default_factory=dict)
    legacy: Json = field(default_factory=dict)
    """The older `function_call`."""
    finish_reason: Json = None

    def call_of(self, piece: Json) -> Json:
        """Some providers give every call one index, or none. A new id and a name then start one."""
        call = self.by_index.get(index := piece.get("index"))
        is_named = any(part.get("name") for part in _parts_of(piece))
        if call is None or (is_named and piece.get("id") and piece["id"] != call.get("id")):
            call = self.by_index[index] = {}
            self.calls.append(call)
        return call


class ChatReply:
    def __init__(
        self, originals: Mapping[str, str], echoes: EchoFilter, *, streams: bool, wants_usage: bool
    ) -> None:
        self._originals, self._streams, self._wants_usage = originals, streams, wants_usage
        self._echoes = echoes
        self._choices = defaultdict[int, _Choice](lambda: _Choice(StreamFilter(echoes)))
        self._envelope: Json = {}
        self._usage: Json = None
        self._is_done = False
        self.messages: list[Json] = []

    def tokens(self, prompt_tokens: int) -> int:
        total = self._usage.get("total_tokens") if isinstance(self._usage, dict) else None
        if type(total) is int and 0 <= total < 2**32:
            return total
        characters = sum(len(piece) for state in self._choices.values() for piece in state.text)
        return prompt_tokens + characters // BYTES_A_TOKEN

    def finish(self, answer: Answer) -> Json:
        if (answer.media_type == media.EVENTS) != self._streams:
            raise TypeError
        if self._streams:
            return self._last_chunks()
        self._usage = answer.value.get("usage")
        self.messages += (self._restore_message(one["message"]) for one in answer.value["choices"])
        return answer.value

    def event(self, data: Json) -> Json:
        if (chunk := data) == "[DONE]":
            self._is_done = True
            return None
        self._usage = chunk.get("usage") or self._usage
        self._envelope = {k: v for k, v in chunk.items() if k not in ("choices", "usage")}
        passing = []
        for choice in (chunk.get("choices") or ()) if chunk.get("usage") else chunk["choices"]:
            state, delta = self._choices[choice.get("index", 0)], choice.get("delta") or {}
            state.finish_reason = choice.get("finish_reason") or state.finish_reason
            self._hold_calls(state, delta)
            if delta.get("content"):
                delta["content"] = self._finished_text(state, delta["content"])
            if any(value for key, value in delta.items() if key != "role"):
                kept = {"index": choice.get("index", 0), "logprobs": choice.get("logprobs")}
                passing.append(
                    kept | {"delta": {"role": "assistant"} | delta, "finish_reason": None}
                )
        return self._envelope | {"choices": passing} if passing else None

    def _last_chunks(self) -> list[Json]:
        """What was held back. Check `tools_called` before any of it is sent."""
        reasons = [state.finish_reason for state in self._choices.values()]
        if not (self._is_done or (reasons and all(reasons))):
            raise LookupError("the stream broke off")
        chunks = []
        for index, state in self._choices.items():
            rest = state.unsent + state.echoes.rest()
            delta: Json = {"role": "assistant", "content": rest or None}
            if state.legacy:
                delta["function_call"] = _joined(state.legacy)["function"]
            if state.calls:
                listed = [_joined(call) | {"index": at} for at, call in enumerate(state.calls)]
                delta["tool_calls"] = listed
            # A credential that came in pieces is whole only now.
            (delta, text), _ = self._echoes.clean([delta, "".join(state.text)])
            self.messages.append(self._restore_message(delta) | {"content": text})
            ending = {"index": index, "delta": delta, "finish_reason": state.finish_reason}
            chunks.append(self._envelope | {"choices": [ending]})
        if self._wants_usage and self._usage:
            chunks.append(self._envelope | {"choices": [], "usage": self._usage})
        return chunks

    def tools_called(self) -> Iterator[str]:
        for message in self.messages:
            for call in _calls_in(message):
                yield str(call.get("name"))

    def _hold_calls(self, state: _Choice, delta: Json) -> None:
        pieces, legacy = (delta.pop(key, None) for key in _CALLS)
        for piece in pieces or ():
            _extend(state.call_of(piece), piece)
        if legacy:
            _extend(state.legacy, {"function": legacy})

    def _finished_text(self, state: _Choice, piece: str) -> str:
        """Keeps back an end that may be the start of a placeholder or a credential."""
        text, state.unsent = state.unsent + state.echoes.feed(piece), ""
        state.text.append(piece)
        if self._originals and (start := _UNFINISHED.search(text[-_LONGEST_PLACEHOLDER:])):
            text, state.unsent = text[: -len(start[0])], start[0]
        return self._restore(text)

    def _restore_message(self, message: Json) -> Json:
        if isinstance(message.get("content"), str):
            message["content"] = self._restore(message["content"])
        for call in _calls_in(message):
            for key in ("arguments", "input"):
                if isinstance(call.get(key), str):
                    call[key] = self._restore(call[key], in_json=key == "arguments")
        return message

    def _restore(self, text: str, *, in_json: bool = False) -> str:
        def original(match: re.Match[str]) -> str:
            value = self._originals.get(match[0], match[0])
            return jsondata.encode(value).decode()[1:-1] if in_json else value

        return PLACEHOLDER.sub(original, text) if self._originals else text


def _extend(call: Json, piece: Json) -> None:
    for name, value in piece.items():
        if name in _KINDS:
            for part, text in (value or {}).items():
                call.setdefault(name, {}).setdefault(part, []).append(text or "")
        elif value is not None and not call.get(name):
            call[name] = value


def _parts_of(call: Json) -> list[Json]:
    return [call[kind] for kind in _KINDS if call.get(kind)]


def _calls_in(message: Json) -> Iterator[Json]:
    for call in message.get("tool_calls") or ():
        yield from _parts_of(call) or [{}]
    if message.get("function_call"):
        yield message["function_call"]


def _joined(call: Json) -> Json:
    for kind in _KINDS:
        if parts := call.get(kind):
            # Some providers repeat the whole name in every chunk.
            parts["name"] = dict.fromkeys(parts.get("name", ()))
            call[kind] = {part: "".join(pieces) for part, pieces in parts.items()}
    return call
