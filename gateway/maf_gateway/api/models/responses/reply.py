"""A response, whole or in events. Tool calls, and all that follows them, are held back."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from maf_gateway.api.models.reply import BaseReply, named_events, openai_usage, without_opaque
from maf_gateway.api.models.restoring import Originals
from maf_gateway.jsondata import Json
from maf_gateway.model_api import ProviderError, StoredId
from maf_gateway.upstreams.echoes import EchoFilter

BUILT_IN_CALLS = ("apply_patch_call", "computer_call", "local_shell_call", "shell_call")

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_TEXTS = ("output_text", "refusal", "reasoning_text", "reasoning_summary_text")
_ARGUMENTS = {"function_call_arguments": "arguments", "custom_tool_call_input": "input"}
_NAMED_CALLS = ("function_call", "custom_tool_call")
# The client acts on none of these, so they need not wait for the checks.
_PASSING_ITEMS = {
    "code_interpreter_call", "file_search_call", "image_generation_call", "mcp_call",
    "mcp_list_tools", "message", "reasoning", "web_search_call",
}  # fmt: skip


class ResponsesReply(BaseReply):
    def __init__(self, originals: Originals, echoes: EchoFilter, *, streams: bool) -> None:
        super().__init__(originals, echoes, streams=streams)
        self.is_stored, self._has_ended = True, False
        self._held: list[Json] = []
        self._last_deltas: dict[Hashable, Json] = {}
        # The first delta of each call's arguments is sent with all their pieces.
        self._arguments: dict[Hashable, tuple[Json, list[str]]] = {}

    def whole(self, value: Json) -> Json:
        if not isinstance(value["output"], list):
            raise TypeError("the response has no output")
        value = self.originals.in_value(value)
        self._end(value)
        return value

    def event(self, data: Json) -> bytes:
        if data == "[DONE]":
            return b""
        if (kind := data.get("type")) == "error" or (kind is None and data.get("error")):
            raise ProviderError(data)
        subject, _, phase = kind.removeprefix("response.").rpartition(".")
        key = (subject, *map(data.get, ("output_index", "content_index", "summary_index")))
        events, holds = [data], bool(self._held)
        if phase == "delta" and subject in _TEXTS:
            data["delta"] = self.feed(key, data["delta"], is_answer=subject == "output_text")
            self._last_deltas[key] = data
        elif phase == "delta" and subject in _ARGUMENTS:
            first, pieces = self._arguments.setdefault(key, (data, []))
            pieces.append(data["delta"])
            self.note_piece(data["delta"])
            events, holds = [data] if first is data else [], True
        else:
            data = self.originals.in_value(data)
            events = [
                *self._rests([key] if kind not in _ENDINGS else list(self._last_deltas)),
                data,
            ]
            holds |= self._note(kind, subject, data)
        if not holds:
            return named_events(events)
        self._held.extend(events)
        return b""

    def held_events(self) -> bytes:
        """Check `tools_called` before any of this is sent."""
        if not self._has_ended:
            raise LookupError("the stream broke off")
        for first, pieces in self._arguments.values():
            field = _ARGUMENTS[first["type"].split(".")[1]]
            first["delta"] = self.originals.in_value(self.joined(pieces), field)
        return named_events(self._held)

    def _rests(self, keys: Iterable[Hashable]) -> list[Json]:
        """One more delta for each text that has an end kept back."""
        ended = ((self._last_deltas.pop(key, None), self.flush(key)) for key in keys)
        return [last | {"delta": rest} for last, rest in ended if last and rest]

    def _note(self, kind: str, subject: str, event: Json) -> bool:
        """Returns whether the event must wait for the checks."""
        if kind in _ENDINGS:
            self._has_ended = True
            self._end(event["response"])
            return True
        if subject in _ARGUMENTS:
            self.called += [str(event["name"])] if event.get("name") else []
            return True
        items = [event["item"]] if event.get("item") else []
        if kind == "response.output_item.done":
            self.messages += without_opaque(items)
        items += (event.get("response") or {}).get("output") or ()
        self._note_items(items)
        return any(item.get("type") not in _PASSING_ITEMS for item in items)

    def _note_items(self, items: Iterable[Json]) -> None:
        for item in items:
            if item.get("type") in _NAMED_CALLS:
                self.called.append(str(item.get("name")))
            elif item.get("type") in BUILT_IN_CALLS:
                self.called.append(item["type"])
            if self.is_stored and item.get("id"):
                self.created.append(StoredId("item", str(item["id"])))

    def _end(self, response: Json) -> None:
        self.counted = openai_usage(response.get("usage"), "input_tokens", "output_tokens")
        if self.is_stored and response.get("id"):
            self.created.insert(0, StoredId("object", str(response["id"])))
        if output := response.get("output"):
            self.messages = without_opaque(output)
            self._note_items(output)


class StoredReply(BaseReply):
    """What the provider has kept. Any tool call in it is history."""

    is_new = False

    def whole(self, value: Json) -> Json:
        self.counted = openai_usage(value.get("usage"), "input_tokens", "output_tokens")
        if self.is_new:
            self.created.append(StoredId("object", str(value["id"])))
        value = self.originals.in_value(value)
        items = value.get("output") or value.get("data") or []
        # The output of a single item, such as a tool's result, is a text or an object.
        self.messages = without_opaque(items if isinstance(items, list) else [value])
        return value
