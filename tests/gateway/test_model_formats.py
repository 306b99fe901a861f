"""What is particular to one model API, or to one provider of it."""

import base64
import json
from dataclasses import replace

import anthropic
import openai
import pytest

from maf_pii import PLACEHOLDER
from tests.gateway.test_model_apis import EMAIL, POLICY, both_ways
from tests.support.mock_providers import (
    SIGNATURE,
    message,
    message_events,
    pieces,
    response,
    stream_of,
)
from tests.support.sdks import SDKS

CHAT, RESPONSES, MESSAGES = SDKS.values()
ENVELOPE = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


@pytest.fixture
async def client(gateway):
    async with CHAT.client(gateway.url, gateway.token("bot")) as client:
        yield client


@pytest.fixture
async def claude(gateway):
    async with MESSAGES.client(gateway.url, gateway.token("bot")) as client:
        yield client


def placeholder_in(seen):
    return PLACEHOLDER.search(seen.body.decode())[0]


def chunks(tool, seen, *choices):
    sent = [
        one if "choices" in one else ENVELOPE | {"choices": [{"index": 0} | one]} for one in choices
    ]
    lines = (f"data: {line}\n\n" for line in (*map(json.dumps, sent), "[DONE]"))
    return tool.events("".join(lines).encode())(seen)


async def test_azures_annotations_pass_and_tool_calls_survive_them(client, tool):
    blank = {"id": "", "object": "", "created": 0, "model": ""}
    verdict = {"hate": {"filtered": False, "severity": "safe"}}
    call = {
        "index": 0,
        "id": "1",
        "type": "function",
        "function": {"name": "note", "arguments": "{}"},
    }
    tool.answers[CHAT.path] = lambda seen: chunks(
        *(tool, seen, blank | {"choices": [], "prompt_filter_results": [verdict]}),
        *({"delta": {"role": "assistant", "tool_calls": [call]}}, {"delta": {"role": "assistant"}}),
        {"delta": {}, "finish_reason": "tool_calls"},
        blank | {"choices": [{"index": 0, "content_filter_results": verdict}]},
    )
    turn = await CHAT.ask(client, "Hi", True)
    assert (turn.calls, turn.final.choices[0].message.role) == ([("note", {})], "assistant")
    first, *_, last = [c async for c in await client.chat.completions.create(**tool.seen[0].json)]
    assert first.prompt_filter_results == [verdict]
    assert last.choices[0].content_filter_results == verdict


@pytest.mark.parametrize("field", ["reasoning_content", "refusal", "content"])
async def test_every_streamed_text_is_restored(gateway, tool, field):
    def wrap(piece):
        return [{"type": "text", "text": piece}] if field == "content" else piece

    tool.answers[CHAT.path] = lambda seen: chunks(
        *(
            tool,
            seen,
            *({"delta": {field: wrap(one)}} for one in pieces(placeholder_in(seen) + "<")),
        ),
        {"delta": {}, "finish_reason": "stop"},
    )
    body = {"model": "gpt", "stream": True, "messages": [{"role": "user", "content": EMAIL}]}
    events = (await gateway.post(CHAT.path, body)).text.split("data: ")[1:-1]
    said = [json.loads(event)["choices"][0]["delta"][field] for event in events]
    assert "".join(one if type(one) is str else one[0]["text"] for one in said) == EMAIL + "<"


async def test_a_whole_reply_is_restored_in_lists_and_in_base64(gateway, tool):
    def answer(seen):
        hidden = placeholder_in(seen)
        file = json.dumps({"content": base64.b64encode(f"to: {hidden}".encode()).decode()})
        said = {"content": [{"type": "text", "text": hidden}], "reasoning_content": hidden}
        said["tool_calls"] = [{"function": {"name": "registered", "arguments": file}}]
        return {"choices": [{"message": said}]}

    tool.answers[CHAT.path] = answer
    body = {"model": "gpt", "messages": [{"role": "user", "content": EMAIL}]}
    said = (await gateway.post(CHAT.path, body)).json["choices"][0]["message"]
    assert (said["content"][0]["text"], said["reasoning_content"]) == (EMAIL, EMAIL)
    file = json.loads(said["tool_calls"][0]["function"]["arguments"])["content"]
    assert base64.b64decode(file).decode() == f"to: {EMAIL}"


async def test_opaque_values_go_back_untouched(gateway, tool):
    tool.answers[CHAT.path] = {"choices": []}
    tool.answers[RESPONSES.path] = lambda seen: response(seen, "Done.")
    call = {"id": "1", "extra_content": {"google": {"thought_signature": SIGNATURE}}}
    bodies = {
        CHAT.path: {"messages": [{"role": "assistant", "tool_calls": [call]}]},
        RESPONSES.path: {"input": [{"type": "reasoning", "encrypted_content": SIGNATURE}]},
    }
    for path, body in bodies.items():
        assert (await gateway.post(path, body | {"model": "gpt"})).code == "ok"
        assert tool.seen[-1].json == body | {"model": "gpt"}


@both_ways
async def test_signed_thinking_goes_back_byte_for_byte(claude, tool, stream):
    def think(seen):
        return message(seen, "Done.", reasoning=f"{placeholder_in(seen)}, or al@example.org?")

    tool.answers[MESSAGES.path] = think
    first = (await MESSAGES.ask(claude, EMAIL, stream)).final
    history = [{"role": "user", "content": EMAIL}, {"role": "assistant", "content": first.content}]
    await MESSAGES.ask(claude, "", stream, messages=history)
    thought = {
        "thinking": f"{placeholder_in(tool.seen[0])}, or al@example.org?",
        "signature": SIGNATURE,
    }
    assert tool.seen[1].json["messages"][1]["content"][0] == thought | {"type": "thinking"}

    foreign = [{"type": "thinking", "thinking": EMAIL, "signature": "from-elsewhere"}]
    await MESSAGES.ask(claude, "", stream, messages=[{"role": "assistant", "content": foreign}])
    assert EMAIL not in tool.seen[2].body.decode()


async def test_every_part_of_a_messages_request_is_masked_or_refused(claude, tool):
    tool.answers["/v1/messages/count_tokens"] = {"input_tokens": 9}
    text = {"type": "text", "text": EMAIL, "cache_control": {"type": "ephemeral"}}
    blocks = [
        {"type": "tool_use", "id": "t", "name": "note", "input": {"signature": EMAIL}},
        {"type": "tool_result", "tool_use_id": "t", "content": [text]},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": EMAIL}},
    ]
    request = {
        "model": "claude",
        "system": [text],
        "messages": [{"role": "user", "content": blocks}],
    }
    counted = await claude.beta.messages.count_tokens(**request, betas=["a-beta-2026-01-01"])
    [seen] = tool.seen
    assert (counted.input_tokens, seen.path) == (9, "/v1/messages/count_tokens")
    assert seen.json == json.loads(json.dumps(request).replace(EMAIL, placeholder_in(seen)))
    assert "a-beta-2026-01-01" in seen.headers["anthropic-beta"]
    assert seen.headers["x-api-key"] == "planted-key-of-the-provider"

    blocks[1]["content"] = [{"type": "image", "source": {"type": "base64", "data": "AAAA"}}]
    with pytest.raises(anthropic.BadRequestError, match="cannot be scanned"):
        await claude.messages.count_tokens(**request)


async def test_embeddings_are_masked_alike_for_every_agent_and_task(gateway, client, tool):
    vector = {"object": "embedding", "index": 0, "embedding": [0.25, -1e-05]}
    tool.answers["/v1/embeddings"] = {
        "data": [vector],
        "usage": {"prompt_tokens": 4, "total_tokens": 4},
    }
    reply = await client.embeddings.create(model="gpt", input=[f"Write to {EMAIL}"])
    await gateway.post("/v1/embeddings", {"model": "gpt", "input": EMAIL}, agent="other", task="t")
    assert reply.data[0].embedding == vector["embedding"]
    assert tool.seen[0].json["input"] == [f"Write to {placeholder_in(tool.seen[1])}"]
    assert (await gateway.audit())[-1]["usage"] == {"input": 4}
    with pytest.raises(openai.BadRequestError, match="Token ids"):
        await client.embeddings.create(model="gpt", input=[[15339, 1917]])


@both_ways
async def test_a_stored_response_is_its_agents_and_keeps_its_placeholders(lab, tool, stream):
    gateway = await lab.start(POLICY)
    tool.answers[RESPONSES.path] = lambda seen: response(seen, placeholder_in(tool.seen[0]))
    async with CHAT.client(gateway.url, gateway.token("bot")) as client:
        first = (await RESPONSES.ask(client, EMAIL, stream)).final
    await gateway.stop()
    gateway = await lab.start()
    async with CHAT.client(gateway.url, gateway.token("bot")) as client:
        second = await RESPONSES.ask(client, "Again", stream, previous_response_id=first.id)
        third = await RESPONSES.ask(client, "More", stream, previous_response_id=second.final.id)
        assert (second.text, third.text) == (EMAIL, EMAIL)

        said = [
            {
                "type": "message",
                "content": [{"type": "output_text", "text": placeholder_in(tool.seen[0])}],
            }
        ]
        tool.answers[f"/v1/responses/{first.id}"] = {"id": first.id, "output": said}
        assert (await client.responses.retrieve(first.id)).output_text == EMAIL
        assert (tool.seen[-1].method, tool.seen[-1].body) == ("GET", b"")
        await RESPONSES.ask(client, [{"type": "item_reference", "id": first.output[0].id}], stream)

        sent = len(tool.seen)
        async with CHAT.client(gateway.url, gateway.token("other")) as other:
            item = {"id": first.output[0].id}
            for attempt in (
                other.responses.retrieve(first.id),
                other.responses.delete(first.id),
                other.responses.input_items.list(first.id),
                RESPONSES.ask(other, "Hi", stream, previous_response_id=first.id),
                RESPONSES.ask(other, [item], stream),
                RESPONSES.ask(other, [item | {"type": "reasoning", "summary": []}], stream),
            ):
                with pytest.raises(openai.NotFoundError, match="ERR772"):
                    await attempt
        assert len(tool.seen) == sent

        await client.responses.delete(first.id)
        with pytest.raises(openai.NotFoundError, match="ERR772"):
            await client.responses.retrieve(first.id)


async def test_a_conversation_is_its_agents_and_keeps_its_placeholders(gateway, client, tool):
    def everything(_):
        return " ".join(placeholder_in(seen) for seen in tool.seen if b"<EMAIL_" in seen.body)

    tool.answers["/v1/conversations"] = {"id": "conv_1", "object": "conversation"}
    tool.answers[RESPONSES.path] = lambda seen: response(seen, everything(seen))
    tool.answers["/v1/conversations/conv_1/items"] = lambda seen: {
        "data": [{"id": "m", "type": "message", "content": [{"text": everything(seen)}]}],
        "has_more": False,
    }
    await client.conversations.create(items=[{"role": "user", "content": EMAIL}])
    turn = await RESPONSES.ask(client, "al@example.org", False, conversation="conv_1")
    listed = await client.conversations.items.list("conv_1", order="asc")
    assert turn.text == listed.data[0].content[0].text == f"{EMAIL} al@example.org"
    assert tool.seen[-1].target == "/v1/conversations/conv_1/items?order=asc"
    assert "@example" not in str([seen.body for seen in tool.seen] + await gateway.audit())
    body = {"model": "gpt", "conversation": {"id": "conv_1"}}
    assert (await gateway.post(RESPONSES.path, body, agent="other")).code == "ERR772"


@pytest.mark.parametrize(
    ("more", "code"),
    [
        ({"background": True}, "ERR721"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "ERR721",
        ),
        ({"input": [{"type": "function_call_output", "output": [{"image_url": "x"}]}]}, "ERR721"),
        ({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, "ERR702"),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]}, "ERR702"),
        ({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "ERR702"),
        ({"prompt": {"id": "pmpt_1"}}, "ERR702"),
        ({"tools": [{"type": "shell"}, {"type": "computer_use_preview"}]}, "ok"),
    ],
)
async def test_what_a_responses_request_may_hold(gateway, tool, more, code):
    tool.answers[RESPONSES.path] = lambda seen: response(seen, "Done.")
    assert (await gateway.post(RESPONSES.path, {"model": "gpt"} | more)).code == code


async def test_a_thread_is_its_agents_and_keeps_its_placeholders_and_tools(gateway, tool):
    tool.answers[MESSAGES.path] = lambda seen: message(
        seen, None, [("note", {"to": placeholder_in(tool.seen[0])})]
    )
    path, body = "/anthropic/v1/messages", {"model": "claude", "messages": []}
    begun = {"thread": {"type": "create"}, "system": EMAIL, "tools": [{"name": "note"}]}
    first = (await gateway.post(path, body | begun)).json
    body["thread"] = {"type": "continue", "previous_message_id": first["id"]}
    assert (await gateway.post(path, body)).json["content"][0]["input"] == {"to": EMAIL}
    refused = (await gateway.post(path, body, agent="other")).json
    assert refused["error"]["details"] == {"error_code": "thread_not_found"}


KEYS = ("id", "name", "call_id", "tool_use_id", "tools", "image_url", "file_url")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([{key: f"{key}@example.com" for key in KEYS}]),
        "\n".join([",".join(KEYS), *[",".join(f"{key}@example.com" for key in KEYS)] * 3]),
    ],
    ids=["json", "csv"],
)
async def test_data_in_a_text_is_masked_though_its_fields_are_named_like_the_apis(
    gateway, tool, text
):
    tool.answers[CHAT.path] = {"choices": []}
    tool.answers[RESPONSES.path] = lambda seen: response(seen, "Done.")
    tool.answers[MESSAGES.path] = lambda seen: message(seen, "Done.")
    said = [{"role": "user", "content": text}]
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "13800138000"}]}
    for path, body in (
        (CHAT.path, {"messages": said}),
        (RESPONSES.path, {"input": text}),
        (RESPONSES.path, {"input": [{"role": "user", "name": "ines@example.com"}]}),
        (RESPONSES.path, {"input": [*said, {"type": "function_call_output", "output": text}]}),
        ("/anthropic/v1/messages", {"model": "claude", "messages": [*said, used]}),
    ):
        assert (await gateway.post(path, {"model": "gpt"} | body)).code == "ok"
    assert tool.seen[-1].json["messages"][1] == used
    assert "example" not in str([seen.body for seen in tool.seen] + await gateway.audit())


@both_ways
@pytest.mark.parametrize("is_offered", [False, True])
async def test_each_way_to_offer_a_tool_in_a_messages_request(gateway, tool, stream, is_offered):
    def calling(block):
        whole = message(replace(tool.seen[-1], body=b"{}"), calls=[("x", {})])
        whole["content"][0] |= block
        return stream_of(message_events(whole), tool.seen[-1]) if stream else whole

    added = {"type": "tool_definition", "definition": {"name": "late"}}
    later = [{"role": "system", "content": [{"type": "tool_addition", "tool": added}]}]
    browser = [{"type": "browser_toolset_20260801"}]
    for offer, block in (
        ({"tools": browser}, {"name": "navigate", "toolset_name": "browser"}),
        ({"messages": later}, {"name": "late"}),
    ):
        tool.answers[MESSAGES.path] = lambda _, block=block: calling(block)
        body = {"model": "claude", "messages": [], "stream": stream} | (offer if is_offered else {})
        reply = await gateway.post("/anthropic/v1/messages", body, agent="other")
        assert ("ERR711" in reply.text, block["name"] + '"' in reply.text) == (
            not is_offered,
            is_offered,
        )


async def test_a_tool_added_in_the_history_needs_its_grant(gateway):
    def adding(kind):
        return {"type": "tool_addition", "tool": {"definition": {"type": kind}}}

    for agent, block in (
        ("bot", {"type": "compaction", "tool_changes": [adding("web_search_20250305")]}),
        ("other", adding("code_execution_20250825")),
    ):
        body = {"model": "claude", "messages": [{"role": "assistant", "content": [block]}]}
        assert (await gateway.post("/anthropic/v1/messages", body, agent=agent)).code == "ERR702"


async def test_a_reference_to_a_tool_has_its_alias(gateway, tool):
    def found(name):
        listed = [{"type": "tool_reference", "tool_name": name}]
        return [
            {"type": "tool_result", "content": listed},
            {"type": "tool_search_tool_result", "content": {"tool_references": listed}},
            {"type": "code_execution_tool_result", "content": {"encrypted_stdout": SIGNATURE}},
        ]

    tool.answers[MESSAGES.path] = lambda seen: seen.json["messages"][0]
    body = {"tools": [{"name": "crm.get"}], "messages": [{"content": found("crm.get")}]}
    reply = await gateway.post("/anthropic/v1/messages", body | {"model": "claude"})
    sent = tool.seen[0].json
    assert sent["messages"][0]["content"] == found(sent["tools"][0]["name"]) != found("crm.get")
    assert reply.json["content"][:2] == found("crm.get")[:2]


@pytest.mark.parametrize(
    ("offer", "call"),
    [
        ("shell", "shell_call"),
        ("local_shell", "local_shell_call"),
        ("apply_patch", "apply_patch_call"),
        ("computer_use_preview", "computer_call"),
    ],
)
async def test_a_built_in_tool_that_was_not_offered_is_invented(gateway, tool, offer, call):
    tool.answers[RESPONSES.path] = {"output": [{"type": call}]}
    bodies = ({"model": "gpt", "tools": tools} for tools in ([{"type": offer}], []))
    assert [(await gateway.post(RESPONSES.path, b)).code for b in bodies] == ["ok", "ERR711"]


@pytest.mark.parametrize("output", ["Done.", {"type": "computer_screenshot"}])
async def test_a_tools_output_can_be_retrieved_from_a_conversation(client, tool, output):
    item = {"id": "i", "type": "function_call_output", "output": output}
    tool.answers["/v1/conversations"] = {"id": "conv_1"}
    tool.answers["/v1/conversations/conv_1/items/i"] = item
    await client.conversations.create()
    got = await client.conversations.items.with_raw_response.retrieve("i", conversation_id="conv_1")
    assert json.loads(got.text) == item


async def test_an_error_with_no_event_type_passes_in_a_responses_stream(client, tool):
    tool.answers[RESPONSES.path] = tool.events(b'data: {"error": {"message": "Busy."}}\n\n')
    with pytest.raises(openai.APIError, match="Busy"):
        await RESPONSES.ask(client, "Hi", True)
