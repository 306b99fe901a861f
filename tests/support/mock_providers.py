"""Replies in the Responses and Messages APIs, as their providers send them, for the mock tool.

`calls` are pairs of a name and arguments. A stream comes three characters at a time.
"""

import itertools
import json

from tests.support.mock_tool import MockTool

SIGNATURE = "EqQBCkYIBRgCKkD4111111111111111/AKIAIOSFODNN7EXAMPLE+sk-planted0123456789abcdefghij=="
_numbers = itertools.count(1)


def pieces(text):
    return [text[at : at + 3] for at in range(0, len(text), 3)]


def stream_of(events, seen):
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return MockTool.events("".join(lines).encode())(seen)


def response(seen, text=None, calls=(), reasoning=None, number=None):
    number = number or next(_numbers)
    output = []
    if reasoning:
        summary = [{"type": "summary_text", "text": reasoning}]
        item = {"type": "reasoning", "summary": summary, "encrypted_content": SIGNATURE}
        output.append(item | {"id": f"rs_{number}"})
    if text:
        content = [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}]
        item = {"type": "message", "role": "assistant", "status": "completed", "content": content}
        output.append(item | {"id": f"msg_{number}"})
    for at, (name, arguments) in enumerate(calls):
        ids = {"id": f"fc_{number}_{at}", "call_id": f"call_{number}_{at}", "status": "completed"}
        output.append(
            {"type": "function_call", "name": name, "arguments": json.dumps(arguments)} | ids
        )
    usage = {
        "input_tokens": 20,
        "input_tokens_details": {"cached_tokens": 5, "cache_write_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 30,
    }
    whole = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": "the-providers-name",
        "status": "completed",
        "instructions": seen.json.get("instructions"),
        "tools": seen.json.get("tools", []),
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": output,
        "usage": usage,
        "a_new_field": {"kept": [1, 2.5]},
    }
    return stream_of(response_events(whole), seen) if seen.json.get("stream") else whole


def response_events(whole):
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "function_call":
            empty, text = {"arguments": ""}, item["arguments"]
            inner = [("function_call_arguments.delta", {"delta": one}) for one in pieces(text)]
            inner += [("function_call_arguments.done", {"arguments": text, "name": item["name"]})]
        else:
            key, subject, part_of = {
                "message": ("content", "output_text", "content_part"),
                "reasoning": ("summary", "reasoning_summary_text", "reasoning_summary_part"),
            }[item["type"]]
            empty, [part] = {key: []}, item[key]
            at |= {f"{key}_index": 0, "logprobs": []}
            inner = [(f"{part_of}.added", {"part": part | {"text": ""}})]
            inner += [(f"{subject}.delta", {"delta": one}) for one in pieces(part["text"])]
            inner += [
                (f"{subject}.done", {"text": part["text"]}),
                (f"{part_of}.done", {"part": part}),
            ]
        events += [("output_item.added", {"output_index": index, "item": item | empty})]
        events += [(kind, at | more) for kind, more in inner]
        events += [("output_item.done", {"output_index": index, "item": item})]
    events.append(("completed", {"response": whole}))
    return [
        {"type": f"response.{kind}", "sequence_number": number} | more
        for number, (kind, more) in enumerate(events)
    ]


def message(seen, text=None, calls=(), reasoning=None, number=None):
    number = number or next(_numbers)
    content = [{"type": "thinking", "thinking": reasoning, "signature": SIGNATURE}] * bool(
        reasoning
    )
    content += [{"type": "text", "text": text}] * bool(text)
    content += [
        {"type": "tool_use", "id": f"toolu_{number}_{at}", "name": name, "input": arguments}
        for at, (name, arguments) in enumerate(calls)
    ]
    usage = {"input_tokens": 12, "cache_read_input_tokens": 5, "cache_creation_input_tokens": 3}
    whole = {
        "id": f"msg_{number}",
        "type": "message",
        "role": "assistant",
        "model": "the-providers-name",
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": usage | {"output_tokens": 10},
        "a_new_field": {"kept": [1, 2.5]},
    }
    return stream_of(message_events(whole), seen) if seen.json.get("stream") else whole


def message_events(whole):
    begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": whole | begun}, {"type": "ping"}]
    for index, block in enumerate(whole["content"]):
        if (kind := block["type"]) == "tool_use":
            empty, parts = {"input": {}}, ["", *pieces(json.dumps(block["input"]))]
            deltas = [{"type": "input_json_delta", "partial_json": one} for one in parts]
        else:
            empty = {key: "" for key in block if key != "type"}
            deltas = [{"type": f"{kind}_delta", kind: one} for one in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": SIGNATURE}] * (kind == "thinking")
        events += [{"type": "content_block_start", "index": index, "content_block": block | empty}]
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events += [{"type": "content_block_stop", "index": index}]
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    events += [{"type": "message_delta", "delta": ending, "usage": {"output_tokens": 10}}]
    return [*events, {"type": "message_stop"}]
