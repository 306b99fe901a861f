"""A message, whole or in events. Tool calls, and all that follows them, are held back."""

from __future__ import annotations

from msgspec.structs import replace

from maf_gateway import jsondata
from maf_gateway.api.models.reply import BaseReply, count, named_events, without_opaque
from maf_gateway.api.models.restoring import Originals
from maf_gateway.audit.record import Usage
from maf_gateway.jsondata import Json
from maf_gateway.model_api import ProviderError, StoredId
from maf_gateway.upstreams.echoes import EchoFilter

_MAX_DEPTH = 64


class MessagesReply(BaseReply):
    def __init__(self, originals: Originals, echoes: EchoFilter, *, streams: bool) -> None:
        super().__init__(originals, echoes, streams=streams)
        self.is_stored = self._has_ended = self._has_final_count = False
        self._held: list[Json] = []
        self._blocks: dict[int, Json] = {}
        self._counts: dict[str, Json] = {}
        # The first delta of each call's input is sent with all its pieces.
        self._inputs: dict[int, tuple[Json, list[str]]] = {}

    def whole(self, value: Json) -> Json:
        if not isinstance(value["content"], list):
            raise TypeError("the message has no content")
        value = self.originals.in_value(value)
        self._note_message(value)
        self._has_final_count = True
        self.messages = without_opaque(value["content"])
        return value

    def event(self, data: Json) -> bytes:
        events, holds = [data], bool(self._held)
        match data["type"]:
            case "error":
                raise ProviderError(data)
            case "content_block_delta":
                events, is_call = self._delta(data, data["index"], data["delta"])
                holds |= is_call
            case "content_block_start":
                block = data["content_block"] = self.originals.in_value(data["content_block"])
                self._blocks[data["index"]] = block
                holds |= self._note_block(block)
            case "content_block_stop":
                if rest := self.flush(data["index"]):
                    delta = {"type": "text_delta", "text": rest}
                    events = [data | {"type": "content_block_delta", "delta": delta}, data]
            case "message_start":
                data["message"] = self.originals.in_value(data["message"])
                holds |= self._note_message(data["message"])
            case "message_delta":
                self._note_message(data["delta"] | {"usage": data.get("usage")})
                data["delta"] = self.originals.in_value(data["delta"])
                self._has_final_count = holds = True
            case "message_stop":
                self._has_ended = holds = True
        if not holds:
            return named_events(events)
        self._held.extend(event for event in events if event["type"] != "ping")
        return b""

    def held_events(self) -> bytes:
        """Check `tools_called` before any of this is sent."""
        if not self._has_ended:
            raise LookupError("the stream broke off")
        said = {
            index: {"text": self.text_of(index)} for index in self._blocks if index in self.texts
        }
        for index, (first, pieces) in self._inputs.items():
            text = self.originals.in_value(self.joined(pieces), "partial_json")
            first["delta"]["partial_json"], said[index] = text, {"input": _decoded(text)}
        self.messages = without_opaque(b | said.get(at, {}) for at, b in self._blocks.items())
        return named_events(self._held)

    def usage(self, prompt_tokens: int) -> Usage:
        """A stream gives the prompt's count at its start, and its own only at its end."""
        usage = super().usage(prompt_tokens)
        if self._has_final_count:
            return usage
        return replace(usage, output=max(usage.output, self.estimated_output))

    def _delta(self, event: Json, index: int, delta: Json) -> tuple[list[Json], bool]:
        match delta["type"]:
            case "text_delta":
                delta["text"] = self.feed(index, delta["text"], is_answer=True)
            case "input_json_delta":
                first, pieces = self._inputs.setdefault(index, (event, []))
                pieces.append(delta["partial_json"])
                self.note_piece(delta["partial_json"])
                return [event] if first is event else [], True
            case "thinking_delta":
                self.note_piece(delta["thinking"])  # It is signed, so it keeps its placeholders.
            case "signature_delta":
                self.created.append(StoredId("signature", str(delta["signature"])))
            case _:
                event["delta"] = self.originals.in_value(delta)
        return [event], False

    def _note_message(self, message: Json) -> bool:
        """Returns whether it has a tool call."""
        given = (message.get("usage") or {}).items()
        self._counts.update((name, value) for name, value in given if value is not None)
        names = ("input", "cache_read_input", "cache_creation_input", "output")
        if any(counts := [count(self._counts, f"{name}_tokens") for name in names]):
            self.counted = Usage(*counts)
        if self.is_stored and message.get("id"):
            self.created.append(StoredId("object", str(message["id"])))
        if container := message.get("container"):
            self.created.append(StoredId("object", str(container["id"])))
        return sum(map(self._note_block, message.get("content") or ())) > 0

    def _note_block(self, block: Json) -> bool:
        if signature := block.get("signature"):
            self.created.append(StoredId("signature", str(signature)))
        if is_call := block["type"] == "tool_use":
            # A request offers a toolset as a whole, and does not name its members.
            family = str(block.get("toolset_name") or "").removesuffix("_toolset")
            self.called.append(f"{family}_toolset" if family else str(block.get("name")))
        return bool(is_call)


def _decoded(text: str) -> Json:
    try:
        return jsondata.parse(text.encode(), _MAX_DEPTH)
    except ValueError:
        return text
