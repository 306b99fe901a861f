"""OpenAI's chat format: a request's parts, a streamed reply's chunks, and a whole reply."""

from __future__ import annotations

import msgspec

from maf import jsontext
from maf.agent.context import PROVIDER_FIELDS, plain
from maf.contracts import Json, Message, ModelReply, ToolCall, Usage
from maf.errors import ModelError
from maf.settings import ModelSettings

_OF_A_MESSAGE = {
    "role",
    "content",
    "refusal",
    "tool_calls",
    "function_call",
    "annotations",
    "audio",
}
_OF_A_CALL = {"id", "index", "type", "function"}
_STREAMED_IN_PIECES = {"content", "refusal", "reasoning", "reasoning_content", "arguments"}
_NOT_STRICT = {"allOf", "default", "if", "not", "oneOf", "patternProperties", "prefixItems"}


class _Function(msgspec.Struct):
    name: str
    arguments: Json = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Message(msgspec.Struct):
    content: str | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: _Usage | None = None


def for_provider(message: Message, model: ModelSettings) -> Message:
    """Another provider may refuse fields that are not its own."""
    own = message.get(PROVIDER_FIELDS)
    if not own or own["model"] != model.name:
        return plain(message)
    calls = [a | b for a, b in zip(message.get("tool_calls", ()), own["calls"], strict=True)]
    return {**plain(message), **own["message"], **({"tool_calls": calls} if calls else {})}


def response_format(schema: Json) -> Json:
    """None unless it describes an object, which is all that providers take."""
    if not schema or schema.get("type") != "object":
        return None
    try:
        schema, is_strict = _closed(schema), True
    except ValueError:
        is_strict = False
    return {
        "type": "json_schema",
        "json_schema": {"name": "answer", "schema": schema, "strict": is_strict},
    }


def _closed(schema: Json) -> Json:
    """In strict mode, each object lists and requires all of its fields."""
    if not (isinstance(schema, dict) and schema.keys() & {"type", "$ref", "anyOf"}):
        raise ValueError
    if schema.keys() & _NOT_STRICT:
        raise ValueError
    closed = dict(schema)
    for key in schema.keys() & {"properties", "$defs"}:
        closed[key] = {name: _closed(inner) for name, inner in schema[key].items()}
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if "anyOf" in schema:
        closed["anyOf"] = list(map(_closed, schema["anyOf"]))
    if "object" in schema.get("type", ""):
        fields = schema.get("properties", {}).keys()
        if (
            not fields
            or fields != set(schema.get("required", ()))
            or schema.get("additionalProperties")
        ):
            raise ValueError
        closed["additionalProperties"] = False
    return closed


class Chunks:
    """Puts a streamed reply together."""

    def __init__(self) -> None:
        self._message: dict[str, Json] = {}
        self._calls: list[dict[str, Json]] = []
        self._finish_reason = self._usage = None

    def add(self, chunk: Json) -> str:
        """Returns the chunk's text."""
        self._usage = chunk.get("usage") or self._usage
        choice: Json = next(iter(chunk.get("choices") or ()), {})
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = dict(choice.get("delta") or {})
        for piece in delta.pop("tool_calls", None) or ():
            _merge(self._call_for(piece), piece)
        _merge(self._message, delta)
        return str(delta.get("content") or "")

    def whole(self) -> Json:
        if self._finish_reason is None:
            raise ModelError("The model's reply broke off.", retryable=True)
        message = self._message | {"tool_calls": self._calls}
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {"choices": [choice], "usage": self._usage}

    def _call_for(self, piece: Json) -> dict[str, Json]:
        """Some providers leave `index` out, or give every call the same."""
        for call in reversed(self._calls):
            is_other = piece.get("id") and call.get("id") not in (None, "", piece["id"])
            if call.get("index") == piece.get("index") and not is_other:
                return call
        self._calls.append({})
        return self._calls[-1]


def _merge(whole: dict[str, Json], delta: Json) -> None:
    for key, value in delta.items():
        earlier = whole.get(key)
        if isinstance(earlier, dict) and isinstance(value, dict):
            _merge(earlier, value)
        elif type(earlier) is type(value) and (
            isinstance(value, list) or key in _STREAMED_IN_PIECES
        ):
            whole[key] = None if value is None else earlier + value
        elif value or earlier is None:
            whole[key] = value


def reply_of(raw: Json, model: ModelSettings, turn: int) -> ModelReply:
    try:
        completion = msgspec.convert(raw, _Completion)
        choice, used = completion.choices[0], completion.usage or _Usage()
    except (IndexError, msgspec.ValidationError):
        raise ModelError("The reply is not a chat completion.", retryable=True) from None
    calls = [
        ToolCall(
            call.id or f"call_{turn}_{number}",
            call.function.name,
            jsontext.as_text(call.function.arguments or {}),
        )
        for number, call in enumerate(choice.message.tool_calls or ())
    ]
    read, written = used.prompt_tokens or 0, used.completion_tokens or 0
    usage = Usage(read, written, (read * model.price.input + written * model.price.output) / 1e6)
    message = raw["choices"][0]["message"]
    of_calls = [_beyond(call, _OF_A_CALL) for call in message.get("tool_calls") or ()]
    own = {"model": model.name, "message": _beyond(message, _OF_A_MESSAGE), "calls": of_calls}
    text, is_cut = (
        choice.message.content or choice.message.refusal,
        choice.finish_reason == "length",
    )
    return ModelReply(
        text, calls, usage, is_cut, raw, own if own["message"] or any(of_calls) else None
    )


def _beyond(fields: dict[str, Json], known: set[str]) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if key not in known and value is not None}
