"""What every model API gets, through its own SDK."""

import asyncio
import json
import re

import pytest
from aiohttp import web

from maf_pii import PLACEHOLDER
from tests.support.lab import eventually
from tests.support.sdks import SDKS

POLICY = """
tools:
  - {name: registered, endpoint: $TOOL/registered, permission_level: 1}
models:
  - name: gpt
    base_url: $TOOL/v1
    api_key: planted-key-of-the-provider
    price: &price {input: 1000, output: 4000, cached_input: 200}
  - name: claude
    api: anthropic
    base_url: $TOOL
    api_key: planted-key-of-the-provider
    price: *price
agents:
  - {name: bot, level: 2, tools: [registered], models: [gpt, claude]}
  - {name: other, level: 2, models: [gpt, claude], provider_tools: [web_search, tool_addition]}
  - {name: thrifty, level: 2, models: [gpt, claude], max_cost_per_month: 0.1}
policy:
  - {rule: no_cards, stage: model, action: deny, condition: {data_contains: credit_card}}
"""
EMAIL, NAME = "ines@example.com", 'Ines "Nes" Duarte'

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(params=SDKS)
def sdk(request):
    return SDKS[request.param]


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


@pytest.fixture
def ask(gateway, sdk):
    async def ask(text="Hi", stream=False, *, agent="bot", client=None, **more):
        async with sdk.client(gateway.url, gateway.token(agent), **client or {}) as own:
            return await sdk.ask(own, text, stream, **more)

    return ask


@both_ways
@pytest.mark.parametrize("text", [None, "a < b & 100% é ☃ <B"])
@pytest.mark.parametrize("calls", [[], [("note", {"to": "x\n", "n": [1, 2.5]}), ("note", {})]])
async def test_with_nothing_to_mask_the_sdk_gets_what_it_would_directly(
    ask, sdk, tool, stream, text, calls
):
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, text, calls, reasoning="Hm.", number=1)
    extra = {"extra_body": {"a_new_option": {"cache_control": {"type": "ephemeral"}}}}
    if stream and sdk is SDKS["chat"]:
        extra["stream_options"] = {"include_usage": True}
    async with sdk.client(tool.url, "key") as client:
        direct = await sdk.ask(client, "Hi", stream, **extra)
    through = await ask("Hi", stream, **extra)
    assert through.final.model_dump(warnings=False) == direct.final.model_dump(warnings=False)
    assert (through.streamed, tool.seen[1].json) == (direct.streamed, tool.seen[0].json)
    assert "planted-key-of-the-provider" in str(tool.seen[1].headers)


@both_ways
async def test_the_provider_sees_placeholders_and_the_agent_its_own_values(
    ask, sdk, gateway, tool, stream
):
    def echo(seen):
        email, name = (
            re.search(f"<{kind}_\\w+>", seen.body.decode())[0] for kind in ("EMAIL", "PERSON")
        )
        link = re.search(r"https://\S+%3E", seen.body.decode())[0]
        return sdk.reply(seen, f"To {email}, at {link} <", [("note", {"to": name})])

    tool.answers[sdk.path] = echo
    link = "https://a.example/?to=bo%40example.com"
    turn = await ask(json.dumps({"email": EMAIL, "full_name": NAME, "link": link}), stream)
    assert (turn.text, turn.calls) == (f"To {EMAIL}, at {link} <", [("note", {"to": NAME})])
    assert turn.streamed == turn.text * stream
    records = await gateway.audit()
    assert not re.search("ines@|Duarte|bo%40", tool.seen[0].body.decode() + str(records))
    assert (records[-1]["tokens"], "note" in str(records[-1]["result"])) == (30, True)


@both_ways
async def test_an_invented_tool_is_never_sent_on_and_closes_the_task(
    ask, sdk, gateway, tool, stream
):
    calls = [("registered", {}), ("erase_all", {})]
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, "Let me.", calls)
    client = {"default_headers": {"MAF-Task-Id": "t"}}
    with pytest.raises(sdk.errors.APIError, match="ERR711"):
        await ask("Hi", stream, client=client)
    with pytest.raises(sdk.errors.ConflictError, match="ERR712"):
        await ask("Hi", stream, client=client)
    assert len(tool.seen) == 1
    path = sdk.path.replace("/v1/messages", "/anthropic/v1/messages")
    raw = await gateway.post(path, tool.seen[0].json)
    assert ("ERR711" in raw.text, re.search(r'"name": ?"registered"', raw.text)) == (True, None)


@both_ways
async def test_a_tool_may_have_a_name_that_providers_refuse(ask, sdk, tool, stream):
    def call_it(seen):
        [offer] = seen.json["tools"]
        name = offer.get("function", offer)["name"]
        assert re.fullmatch(r"[\w-]{1,64}", name)
        return sdk.reply(seen, None, [(name, {})])

    tool.answers[sdk.path] = call_it
    assert (await ask("Hi", stream, tool="crm.get")).calls == [("crm.get", {})]


async def test_each_refusal_is_the_sdks_own_exception_and_is_not_retried(ask, sdk, gateway, tool):
    errors = sdk.errors
    with pytest.raises(errors.PermissionDeniedError, match="ERR703") as denied:
        await ask("Pay with 4111 1111 1111 1111")
    assert len(await gateway.audit(call_id=denied.value.request_id)) == 1
    with pytest.raises(errors.BadRequestError, match="Its base URL ends in"):
        await ask(model="gpt" if sdk.model == "claude" else "claude")
    async with sdk.client(gateway.url, "wrong") as client:
        with pytest.raises(errors.AuthenticationError, match="ERR701"):
            await sdk.ask(client, "Hi", False)
    await gateway.admin("POST", f"/admin/models/{sdk.model}/disable")
    with pytest.raises(errors.APIStatusError, match="ERR713"):
        await ask()
    assert (len(await gateway.audit(code="ERR713")), tool.seen) == (1, [])


@both_ways
@pytest.mark.parametrize("status", [429, 503])
async def test_the_providers_error_and_retry_headers_pass(ask, sdk, tool, stream, status):
    body = {"type": "error", "error": {"type": "overloaded_error", "message": "Later"}}
    headers = {"retry-after-ms": "1", "Retry-After": "7", "x-request-id": "r1", "request-id": "r1"}
    headers |= {"x-should-retry": "true", "x-internal": "no"}
    tool.answers[sdk.path] = lambda _: web.json_response(body, status=status, headers=headers)
    with pytest.raises(sdk.errors.APIStatusError) as raised:
        await ask("Hi", stream)
    reply = raised.value.response
    assert (reply.status_code, reply.json(), raised.value.request_id) == (status, body, "r1")
    assert (reply.headers["retry-after"], "x-internal" in reply.headers) == ("7", False)
    assert len(tool.seen) == 3


async def test_the_providers_error_in_a_stream_passes(ask, sdk, gateway, tool):
    event = b'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'
    tool.answers[sdk.path] = tool.events(event)
    with pytest.raises(sdk.errors.APIError, match="Overloaded"):
        await ask("Hi", True)
    assert (await gateway.audit())[-1]["code"] == "ERR762"


async def events_for(sdk, tool, gateway, text=None, calls=()):
    """The provider's stream for this reply, as a list of events."""
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, text, calls)
    body = {"stream": True, "messages": []}
    whole = await gateway.send("POST", tool.url + sdk.path, body=body)
    return [event + b"\n\n" for event in whole.body.split(b"\n\n")[:-1]]


async def test_a_long_tool_call_keeps_the_connection_alive(ask, sdk, gateway, tool):
    *first, last = await events_for(sdk, tool, gateway, calls=[("note", {"to": "x"})])
    tool.answers[sdk.path] = tool.events(b"".join(first), tool.hang, last)
    path = sdk.path.replace("/v1/messages", "/anthropic/v1/messages")
    body = {"model": sdk.model, "stream": True, "messages": [], "tools": []}
    headers = {"Authorization": f"Bearer {gateway.token('bot')}"}
    async with gateway.http.post(gateway.url + path, json=body, headers=headers) as reply:
        sent = await asyncio.wait_for(reply.content.readuntil(b": keep-alive\n\n"), 20)
    assert b"note" not in sent


async def test_a_client_that_leaves_is_charged_for_all_that_was_sent(sdk, gateway, tool):
    events = await events_for(sdk, tool, gateway, "a b" * 2000)
    tool.answers[sdk.path] = tool.events(b"".join(events[:1900]), tool.hang)
    path = sdk.path.replace("/v1/messages", "/anthropic/v1/messages")
    body = {"model": sdk.model, "stream": True, "messages": []}
    headers = {"Authorization": f"Bearer {gateway.token('bot')}"}
    async with gateway.http.post(gateway.url + path, json=body, headers=headers) as reply:
        await reply.content.readuntil(b"a b")
        while b"keep-alive" not in await reply.content.readline():
            pass
        reply.close()
    [record] = await eventually(lambda: gateway.audit(kind="model"))
    assert 1890 < record["usage"]["output"] <= 1900


async def test_money_is_charged_by_the_price_and_runs_out(ask, sdk, gateway, tool):
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, "Hello")
    for _ in range(2):
        await ask(agent="thrifty")
    with pytest.raises(sdk.errors.RateLimitError, match="This month's budget of money"):
        await ask(agent="thrifty")
    cost = 0.06 if sdk is SDKS["chat"] else 0.056
    assert [record.get("cost") for record in await gateway.audit()] == [cost, cost, None]


async def test_a_tool_that_runs_at_the_provider_needs_a_grant(ask, sdk, tool):
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, "Found.")
    search = {
        "chat": {"web_search_options": {}},
        "responses": {"tools": [{"type": "web_search_preview"}]},
        "messages": {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
    }[type(sdk).__name__.lower()]
    with pytest.raises(sdk.errors.PermissionDeniedError, match="'web_search' is not granted"):
        await ask(**search)
    assert (await ask(agent="other", **search)).text == "Found."
    with pytest.raises(sdk.errors.PermissionDeniedError, match="'new_kind' is not granted"):
        await ask(agent="other", tools=[{"type": "new_kind"}])


async def test_a_prompt_of_300_000_tokens(ask, sdk, tool):
    tool.answers[sdk.path] = lambda seen: sdk.reply(seen, "Read.")
    assert (await ask("The parcel left on time. " * 60_000 + EMAIL)).text == "Read."
    assert PLACEHOLDER.search(tool.seen[0].body.decode())


async def test_the_models_of_each_api_are_listed(sdk, gateway):
    async with sdk.client(gateway.url, gateway.token("bot")) as client:
        assert [model.id async for model in client.models.list()] == [sdk.model]
        assert (await client.models.retrieve(sdk.model)).id == sdk.model
        with pytest.raises(sdk.errors.NotFoundError):
            await client.models.retrieve("absent")
