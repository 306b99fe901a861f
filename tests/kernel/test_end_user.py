"""The kernel tells the gateway whom it works for."""

import pytest

from maf import Agent, ConfigError, Pipeline, SessionError, Status, Task, ToolRequest
from maf.testing import ScriptedModel
from tests.support.issuer import USERS, signed, write_keys

POLICY = f"""
identity: [{USERS}]
tools:
  - name: orders
    endpoint: $TOOL/orders
    permission_level: 1
    input_schema: {{customer: string, shop: string}}
    fill: {{customer: user.id, shop: user.claims.shop}}
  - {{name: pay, endpoint: $TOOL/pay, permission_level: 4}}
models: [{{name: gpt-4o, base_url: $TOOL/v1}}]
agents:
  - name: bot
    level: 2
    tools: [orders, pay]
    models: gpt-4o
    require_user: true
    per_user: {{max_tokens_per_day: 40}}
"""


@pytest.fixture
async def gateway(embedded_lab, monkeypatch):
    write_keys(embedded_lab)
    started = await embedded_lab.start(POLICY)
    monkeypatch.setenv("MAF_GATEWAY_URL", started.url)
    return started


def calling(name, token):
    return Agent("bot", ScriptedModel(ToolRequest(name, {}), "Done."), token=token)


async def test_an_orchestrator_states_the_user_of_a_session_and_of_a_task(gateway, tool):
    agent = calling("orders", gateway.operator("orchestrator"))
    await agent.run("Hi", user="ana", user_claims={"shop": "n"})
    await Pipeline("flow", [agent]).run(Task(payload="Hi", user="bo", user_claims={"shop": "s"}))
    assert [seen.json for seen in tool.seen] == [
        {"customer": "ana", "shop": "n"},
        {"customer": "bo", "shop": "s"},
    ]
    assert (await agent.run("Hi")).error.code == "ERR701"
    assert (await calling("orders", gateway.token("bot")).run("Hi", user="ana")).error.code == (
        "ERR701"
    )


async def test_a_held_call_goes_on_with_the_same_users_token_alone(gateway, tool):
    agent = calling("pay", gateway.token("bot"))
    with pytest.raises(ConfigError, match="without 'Bearer'"):
        await agent.run("Pay", user_token=f"Bearer {signed('ana')}")
    held = await agent.run("Pay", user_token=signed("ana"))
    (asked,) = await gateway.pending()
    await gateway.admin("POST", f"/admin/approvals/{asked['id']}/approve")
    for other in (None, signed("bo")):
        with pytest.raises(SessionError, match="user_token"):
            await agent.resume(held.session_id, user_token=other)
    done = await agent.resume(held.session_id, user_token=signed("ana", fresh=True))
    assert (done.status, len(tool.seen)) == (Status.COMPLETED, 1)
    assert {record["user"] for record in await gateway.audit(tool="pay")} == {"ana"}


async def test_one_users_tokens_do_not_spend_anothers_budget(gateway, provider):
    provider("Hello")
    agent = Agent("bot", "gpt-4o", token=gateway.token("bot"))
    ends = [(await agent.run("Hi", user_token=signed("ana"))).error for _ in range(4)]
    assert (ends[0], ends[-1].code) == (None, "ERR742")
    assert (await agent.run("Hi", user_token=signed("bo"))).status is Status.COMPLETED
