"""Streams, and what a provider's own fields and structured output need."""

import asyncio
import json
from contextlib import aclosing
from dataclasses import dataclass

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from maf import Agent, ConfigError, ToolRequest
from maf.agent.models.chat_format import Chunks
from maf.testing import ScriptedModel
from tests.support.mock_model import ENVELOPE, completion

CHAT = "/v1/chat/completions"
ADDRESS = "mira.holt@example.org"


def chunk(delta, finish_reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    data = ENVELOPE | {"object": "chat.completion.chunk", "choices": [choice]}
    return f"data: {json.dumps(data)}\n\n".encode()


def text_of(events):
    return "".join(event.text for event in events if event.type == "text")


@pytest.fixture(params=["gateway", "direct"])
def model(request, gateway, tool):
    return {"name": "gpt-4o"} | (
        {"base_url": f"{tool.url}/v1"} if request.param == "direct" else {}
    )


async def test_a_stream_has_tool_events_text_and_then_the_result(model, provider):
    provider([("query_orders", {"day": "yesterday"})], "There were 42 of them.")
    events = [event async for event in Agent("bot", model).run_stream("How many?")]
    call, answered, *_, end = events
    assert (call.type, json.loads(call.call.arguments)) == ("tool_call", {"day": "yesterday"})
    assert (answered.type, answered.tool_result.data) == ("tool_result", {"count": 42})
    assert text_of(events) == end.result.summary == "There were 42 of them."
    assert [m["role"] for m in end.result.messages] == ["user", "assistant", "tool", "assistant"]
    assert end.result.usage.output_tokens == 20


async def test_text_arrives_before_the_model_has_finished(model, tool):
    start = "A long first part. " * 20
    rest = (chunk({"content": "End."}), chunk({}, "stop"), b"data: [DONE]\n\n")
    tool.answers[CHAT] = tool.events(chunk({"content": start}), tool.hang, *rest)
    events = []
    async with asyncio.timeout(20):
        async for event in Agent("bot", model).run_stream("Go"):
            events.append(event)
            tool.release.set()
    assert text_of(events) == f"{start}End."


async def test_text_of_an_attempt_that_broke_off_is_taken_back(model, tool):
    broken = tool.events(chunk({"content": "Half of it. " * 30}))
    tool.answers[CHAT] = lambda s: broken(s) if len(tool.seen) == 1 else completion(s, "Whole.")
    events = [e async for e in Agent("bot", model, on_failure={"backoff_s": 0}).run_stream("Go")]
    reset = [event.type for event in events].index("reset")
    assert (text_of(events[:reset])[:4], text_of(events[reset:])) == ("Half", "Whole.")


async def test_a_placeholder_that_comes_in_pieces_is_shown_as_its_value(team, tool):
    tool.answers["/note"] = {"email": ADDRESS}

    def answer(seen):
        if (message := seen.json["messages"][-1])["role"] != "tool":
            return completion(seen, calls=[("note", {})])
        masked = json.loads(message["content"].split("\n")[1])["email"]
        return completion(seen, f"1 < 2 <B. It is {masked}. <A")

    tool.answers[CHAT] = answer
    model = {"name": "own", "base_url": f"{tool.url}/v1"}
    events = [event async for event in Agent("bot", model, unmask=True).run_stream("Go")]
    assert text_of(events) == events[-1].result.summary == f"1 < 2 <B. It is {ADDRESS}. <A"
    assert ADDRESS not in str([seen.body for seen in tool.at(CHAT)])


async def test_a_closed_stream_leaves_the_session_usable(gateway, tool):
    tool.answers["/note"] = tool.hang
    agent = Agent("bot", ScriptedModel(ToolRequest("note"), "Next."))
    async with aclosing(agent.run_stream("Go", session_id="s")) as events:
        assert (await anext(events)).type == "tool_call"
    assert (await agent.run("Again", session_id="s")).summary == "Next."


async def test_run_sync_serves_a_script_and_refuses_a_running_loop(gateway):
    agent = Agent("bot", ScriptedModel(ToolRequest("note"), "Hi."))
    for _ in range(2):
        assert (await asyncio.to_thread(agent.run_sync, "Go")).summary == "Hi."
    with pytest.raises(ConfigError, match="await"):
        agent.run_sync("Go")


@pytest.mark.parametrize("streams", [False, True])
async def test_a_providers_own_fields_go_back_to_it(model, tool, streams):
    signature = {"google": {"thought_signature": "CiQB0e2Kb13800138000+/=="}}
    function = {"name": "note", "arguments": "{}"}
    call = {"id": "c", "type": "function", "function": function, "extra_content": signature}

    def answer(seen):
        if len(seen.json["messages"]) > 2:
            return completion(seen, "Done.")
        if streams:
            deltas = [{"reasoning_content": "I "}, {"reasoning_content": "think."}]
            chunks = map(chunk, [*deltas, {"tool_calls": [call | {"index": 0}]}])
            return tool.events(*chunks, chunk({}, "tool_calls"), b"data: [DONE]\n\n")(seen)
        said = completion(seen, calls=[("note", {})])
        said["choices"][0]["message"] |= {"reasoning_content": "I think.", "tool_calls": [call]}
        return said

    tool.answers[CHAT], agent = answer, Agent("bot", model)
    if streams:
        result = [event async for event in agent.run_stream("Go")][-1].result
    else:
        result = await agent.run("Go")
    await Agent("bot", model).run("More", session_id=result.session_id)
    other = {"name": "another", "base_url": f"{tool.url}/v1"}
    await Agent("bot", other).run("More", session_id=result.session_id)
    *sent, to_another = (seen.json["messages"][2] for seen in tool.at(CHAT)[1:])
    assert [(m["reasoning_content"], m["tool_calls"]) for m in sent] == [("I think.", [call])] * 2
    assert not {"reasoning_content", "extra_content"} & {*to_another, *to_another["tool_calls"][0]}


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4), st.integers(1, 5), st.booleans())
def test_calls_are_put_together_however_they_are_cut(arguments, size, has_index):
    chunks = Chunks()
    for number, text in enumerate(arguments):
        place = {"index": number} if has_index else {}
        pieces = [{"id": f"c{number}", "function": {"name": "f", "arguments": ""}}]
        pieces += [
            {"function": {"arguments": text[at : at + size]}} for at in range(0, len(text), size)
        ]
        for piece in pieces:
            chunks.add({"choices": [{"delta": {"tool_calls": [piece | place]}}]})
    chunks.add({"choices": [{"finish_reason": "tool_calls"}]})
    calls = chunks.whole()["choices"][0]["message"]["tool_calls"]
    assert [call["function"] for call in calls] == [
        {"name": "f", "arguments": a} for a in arguments
    ]


class Count(BaseModel):
    orders: int


@dataclass
class Loose:
    orders: int = 0


@pytest.mark.parametrize(
    ("kind", "answer", "value", "strict"),
    [
        (Count, '{"orders": 4}', Count(orders=4), True),
        (Loose, '{"orders": 4}', Loose(4), False),
        (dict[str, int], '{"a": 1}', {"a": 1}, False),
        (list[Count], '[{"orders": 4}]', [Count(orders=4)], None),
        (int | None, "4", 4, None),
    ],
)
async def test_typed_output_takes_any_type(model, tool, provider, kind, answer, value, strict):
    provider(answer)
    assert (await Agent("bot", model, tools=[], output=kind).run("Go")).output == value
    asked = tool.seen[0].json.get("response_format", {"json_schema": {"strict": None}})
    assert asked["json_schema"]["strict"] is strict


@pytest.mark.parametrize(
    ("setting", "sent"), [(None, [False, False, True]), (True, [True] * 3), (False, [False] * 3)]
)
async def test_structured_output_does_not_keep_a_model_from_its_tools(
    model, tool, provider, setting, sent
):
    provider([("query_orders", {})], "There were 4.", '{"orders": 4}')
    agent = Agent("bot", model | {"structured_output": setting}, output=Count)
    assert (await agent.run("Go")).output == Count(orders=4)
    assert ["response_format" in seen.json for seen in tool.at(CHAT)] == sent


async def test_a_provider_without_structured_output_is_asked_for_it_once(model, tool):
    def answer(seen):
        if "response_format" in seen.json:
            return web.json_response({"error": {"message": "It is unavailable."}}, status=400)
        return completion(seen, '{"orders": 4}')

    tool.answers[CHAT] = answer
    async with Agent("bot", model, tools=[], output=Count) as agent:
        assert [(await agent.run("Go")).output.orders for _ in range(2)] == [4, 4]
    assert ["response_format" in seen.json for seen in tool.seen] == [True, False, False]


async def test_a_models_failure_says_model(gateway, tool):
    tool.answers[CHAT] = tool.drop
    result = await Agent("bot", "gpt-4o", on_failure="fail").run("Go")
    assert ("model" in result.summary, "tool" in result.summary) == (True, False)
