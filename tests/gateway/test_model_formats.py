"""What is particular to one model API, or to one provider of it."""

import base64
import json

import anthropic
import openai
import pytest

from maf_pii import PLACEHOLDER
from tests.gateway.test_model_apis import EMAIL, POLICY, both_ways
from tests.support.mock_providers import SIGNATURE, message, pieces, response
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
