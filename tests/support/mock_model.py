"""Chat completions as a provider sends them, for the mock tool."""

import json

from tests.support.mock_tool import MockTool

ENVELOPE = {"id": "chatcmpl-1", "created": 1, "model": "the-providers-name"}


def completion(seen, text=None, calls=(), tokens=30):
    """`calls` are pairs of a name and arguments. A stream comes three characters at a time."""
    listed = [
        {
            "id": f"call_{len(seen.json['messages'])}_{n}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for n, (name, arguments) in enumerate(calls)
    ]
    usage = {"prompt_tokens": tokens - 10, "completion_tokens": 10, "total_tokens": tokens}
    finish = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not seen.json.get("stream"):
        message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
        return ENVELOPE | {
            "object": "chat.completion",
            "choices": [finish | {"message": message}],
            "usage": usage,
        }

    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text or ""))]
    for index, call in enumerate(listed):
        start = call | {
            "index": index,
            "function": {"name": call["function"]["name"], "arguments": ""},
        }
        rest = [
            {"index": index, "function": {"arguments": p}}
            for p in _pieces(call["function"]["arguments"])
        ]
        deltas += [{"tool_calls": [piece]} for piece in (start, *rest)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [finish | {"delta": {}}]}]
    if seen.json.get("stream_options", {}).get("include_usage"):
        chunks += [{"choices": [], "usage": usage}]
    lines = [json.dumps(ENVELOPE | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks]
    return MockTool.events("".join(f"data: {line}\n\n" for line in (*lines, "[DONE]")).encode())(
        seen
    )


def _pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]
