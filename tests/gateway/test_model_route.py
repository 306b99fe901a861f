import asyncio
import json
from collections import Counter

import openai
import pytest

from maf_gateway.inspection import finder
from maf_pii.scan.scanner import scan_with
from tests.support.mock_model import completion

POLICY = """
tools:
  - {name: registered, endpoint: $TOOL/registered, permission_level: 1}
models:
  - {name: hosted, base_url: $TOOL/v1, api_key: planted-key-of-the-provider, provider_model: gpt-x}
  - {name: own/llama, base_url: $TOOL/v1/, cleared_for_pii: true}
  - {name: paced, base_url: $TOOL/v1, total_rate_limit: {calls_per_second: 2}}
  - {name: scarce, base_url: $TOOL/v1, rate_limit: {calls_per_hour: 1}}
agents:
  - {name: bot, level: 2, tools: [registered], models: [hosted, own/llama, paced, scarce]}
  - {name: thrifty, level: 4, models: hosted, max_tokens_per_task: 100, max_tokens_per_day: 200}
"""
PATH = "/v1/chat/completions"
EMAIL = "ines@example.com"
OFFERED = [
    {
        "type": "function",
        "function": {
            "name": "local_note",
            "parameters": {"type": "object", "properties": {"email": {"type": "string"}}},
        },
    }
]

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
async def gateway(lab, tool):
    tool.answers[PATH] = lambda seen: completion(seen, "Hello")
    return await lab.start(POLICY)


async def ask(gateway, content="Hi", *, agent="bot", task=None, stream=False, **options):
    headers = {"MAF-Task-Id": task} if task else {}
    options = {"model": "hosted", "messages": [{"role": "user", "content": content}]} | options
    async with openai.AsyncOpenAI(
        base_url=f"{gateway.url}/v1", api_key=gateway.token(agent), default_headers=headers
    ) as client:
        if not stream:
            return await client.chat.completions.create(**options)
        from openai.lib.streaming.chat import ChatCompletionStreamState

        state = ChatCompletionStreamState()
        async for chunk in await client.chat.completions.create(stream=True, **options):
            state.handle_chunk(chunk)
        return state.get_final_completion()


async def code_of(asking):
    try:
        await asking
    except openai.APIError as error:
        return error.code
    return "ok"


@both_ways
async def test_the_provider_sees_placeholders_and_the_agent_its_own_values(gateway, tool, stream):
    def echo(seen):
        hidden = seen.json["messages"][0]["content"].split()[2]
        return completion(
            seen, f"a < b, to {hidden}<", [("local_note", {"email": hidden}), ("registered", {})]
        )

    tool.answers[PATH] = echo
    prompt = f"Write to {EMAIL} with password=Zx91-hunter2"
    choice = (await ask(gateway, prompt, stream=stream, tools=OFFERED)).choices[0]
    assert (choice.message.content, choice.finish_reason) == (f"a < b, to {EMAIL}<", "tool_calls")
    calls = [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]
    assert calls == [("local_note", {"email": EMAIL}), ("registered", {})]
    (seen,) = tool.seen
    assert (b"ines" in seen.body, b"hunter2" in seen.body) == (False, False)
    assert (seen.json["model"], seen.json["tools"]) == ("gpt-x", OFFERED)
    assert seen.headers["Authorization"] == "Bearer planted-key-of-the-provider"
    records = await gateway.audit()
    assert (records[-1]["tokens"], "ines" in str(records)) == (30, False)
    (step, *_) = (await gateway.admin("POST", "/admin/lineage", {"value": EMAIL})).json["steps"]
    assert (step["target"], step["how"]) == ("model:hosted", "masked")


async def test_a_cleared_provider_sees_personal_data_but_no_secret(gateway, tool):
    await ask(gateway, f"{EMAIL} password=Zx91-hunter2", model="own/llama")
    assert tool.seen[0].json["messages"][0]["content"].startswith(f"{EMAIL} password=<SECRET_")
    picture = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]
    assert await code_of(ask(gateway, picture)) == "ERR721"
    assert await code_of(ask(gateway, picture, model="own/llama")) == "ok"


async def test_a_placeholder_from_a_tool_is_not_undone_by_the_model_route(gateway, tool):
    tool.answers["/registered"] = {"email": EMAIL}
    hidden = (await gateway.call("registered", task="t")).json["email"]
    tool.answers[PATH] = lambda seen: completion(seen, hidden)
    assert (await ask(gateway, f"Say {hidden}", task="t")).choices[0].message.content == hidden


@both_ways
@pytest.mark.parametrize("text", [None, "Let me look."])
async def test_an_invented_tool_is_never_sent_on_and_closes_the_task(gateway, tool, stream, text):
    tool.answers[PATH] = lambda seen: completion(seen, text, [("registered", {}), ("get_gmv", {})])
    body = {"model": "hosted", "messages": [], "stream": stream}
    raw = await gateway.post(PATH, body)
    assert ("ERR711" in raw.text, "tool_calls" in raw.text) == (True, False)
    assert await code_of(ask(gateway, task="t", stream=stream)) == "ERR711"
    assert await code_of(ask(gateway, task="t")) == "ERR712"
    record = (await gateway.audit(code="ERR711"))[-1]
    assert (record["target"], record["alert"], len(tool.seen)) == ("get_gmv", True, 2)


async def test_text_streams_as_it_comes(embedded_lab, tool):
    chunk = b'data: {"choices": [{"index": 0, "delta": {"content": "Hel"}}]}\n\n'
    tool.answers[PATH] = tool.events(chunk, tool.hang, b"data: {}\n\n")
    gateway = await embedded_lab.start(POLICY)
    async with openai.AsyncOpenAI(
        base_url=f"{gateway.url}/v1", api_key=gateway.token("bot")
    ) as client:
        assert "own/llama" in [model.id async for model in client.models.list()]
        chunks = await client.chat.completions.create(model="hosted", messages=[], stream=True)
        assert (await asyncio.wait_for(anext(chunks), 10)).choices[0].delta.content == "Hel"
        tool.release.set()
        assert await code_of(anext(chunks)) == "ERR724"


@both_ways
async def test_tokens_count_against_the_task_and_the_agent(gateway, tool, stream):
    tool.answers[PATH] = lambda seen: completion(seen, "Hello", tokens=60)
    codes = [await code_of(ask(gateway, agent="thrifty", task=t, stream=stream)) for t in "aaabbc"]
    assert (codes, len(tool.seen)) == (["ok", "ok", "ERR742", "ok", "ok", "ERR742"], 4)


async def test_requests_at_once_cannot_all_slip_under_a_budget(gateway, tool):
    async def slow(seen):
        await tool.hang(seen)
        return completion(seen, "Hello")

    tool.answers[PATH] = slow
    asking = [asyncio.create_task(code_of(ask(gateway, agent="thrifty"))) for _ in range(5)]
    for _, ended in zip(range(4), asyncio.as_completed(asking), strict=False):
        assert await ended == "ERR742"
    tool.release.set()
    assert Counter(await asyncio.gather(*asking))["ok"] == 1


async def test_requests_wait_for_room_unless_it_is_far_off(gateway):
    paced = (gateway.post(PATH, {"model": "paced", "messages": []}) for _ in range(4))
    assert {reply.code for reply in await asyncio.gather(*paced)} == {"ok"}
    scarce = [await gateway.post(PATH, {"model": "scarce", "messages": []}) for _ in range(2)]
    assert [reply.code for reply in scarce] == ["ok", "ERR741"]


async def test_refusals_and_the_providers_errors_reach_the_client(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    error = {"message": "planted-key-of-the-provider: too long", "code": "context_length_exceeded"}
    tool.answers[PATH] = tool.status(400, {"error": error})
    with pytest.raises(openai.BadRequestError, match="<SECRET>: too long"):
        await ask(gateway)
    assert await code_of(ask(gateway, agent="thrifty", model="paced")) == "ERR702"
    assert await code_of(ask(gateway, model="unheard-of")) == "ERR702"
    assert await code_of(ask(gateway, messages="hi")) == "ERR721"
    tool.answers[PATH] = {"choices": [{"message": {"tool_calls": 7}}]}
    assert await code_of(ask(gateway)) == "ERR724"


async def test_a_turn_scans_only_its_new_messages(embedded_lab, tool, monkeypatch):
    tool.answers[PATH] = lambda seen: completion(seen, "Hello")
    gateway, scanned = await embedded_lab.start(POLICY), []
    monkeypatch.setattr(
        finder, "scan_with", lambda *given: scanned.append(str(given[1])) or scan_with(*given)
    )
    record = json.dumps({"full_name": "Zyx Qwertyu", "email": EMAIL, "note": "So long. " * 20})
    messages = [{"role": "user", "content": record}]
    await ask(gateway, messages=messages)
    scanned.clear()
    await ask(gateway, messages=[*messages, {"role": "user", "content": "Thank Zyx Qwertyu."}])
    first, second = (seen.json["messages"] for seen in tool.seen)
    assert (second[0], "So long" in "".join(scanned)) == (first[0], False)
    assert second[1]["content"] == f"Thank {json.loads(first[0]['content'])['full_name']}."
    found = (await gateway.audit(kind="model"))[-1]["in_arguments"]
    assert {one["type"] for one in found} == {"person", "email"}
    await ask(gateway, messages=messages, agent="thrifty")
    assert "So long" in "".join(scanned)
