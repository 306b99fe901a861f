"""The unmask route, and a policy's choice of what to mask."""

from urllib.parse import quote

import pytest

from tests.support.mock_model import completion

POLICY = """
tools:
  - {name: crm, endpoint: $TOOL/crm, permission_level: 1}
  - {name: few, endpoint: $TOOL/crm, permission_level: 1, pii_types: [Secret, date_of_birth]}
  - {name: links, endpoint: $TOOL/crm, permission_level: 1, keep_url_parameters: Token}
models:
  - {name: m, base_url: $TOOL/v1, pii_types: phone}
agents:
  - {name: bot, level: 2, tools: [crm, few, links], models: m}
  - {name: other, level: 2}
"""
CUSTOMER = {
    "full_name": 'Inês "Nes" Duarte',
    "email": "ines@example.com",
    "api_key": "sk-planted0123456789abcdefghijklmnop",
    "date_of_birth": "1984-03-09",
    "link": "https://files.example/a?token=Zx81Kq0pLm3Nv7Bt5Ry2&password=Xk7mQz9vT2pLw4",
}


@pytest.fixture(autouse=True)
def _customer(tool):
    tool.answers["/crm"] = CUSTOMER


async def unmask(gateway, task, value, token=None):
    token = token or gateway.operator("orchestrator", "app")
    return await gateway.post(f"/v1/tasks/{task}/unmask", {"value": value}, token=token)


@pytest.mark.parametrize("is_shared", [True, False])
async def test_an_orchestrator_gets_the_values_of_that_task_and_no_secret(lab, is_shared):
    gateway = await lab.start(POLICY)
    options = {"token": gateway.token("bot", "t")} if is_shared else {"task": "t"}
    seen = (await gateway.call("crm", **options)).json
    answer = {"text": f"Write to {seen['email']}.", seen["email"]: [seen["api_key"], 1, None]}
    reply = await unmask(gateway, "t", answer)
    email = CUSTOMER["email"]
    assert reply.json == {
        "value": {"text": f"Write to {email}.", email: [seen["api_key"], 1, None]}
    }
    link = await unmask(gateway, "t", f"?to={quote(seen['email'])}")
    assert link.json == {"value": "?to=ines%40example.com"}
    assert (await unmask(gateway, "u", answer)).json == {"value": answer}

    record = await gateway.record(reply)
    assert (record["action"], record["operator"], record["task"]) == ("unmask", "app", "t")
    assert email not in str(record)
    last = (await gateway.admin("POST", "/admin/lineage", {"value": email})).json["steps"][-1]
    assert (last["kind"], last["target"], last["how"]) == ("unmask", "app", "clear")


async def test_nobody_else_may_unmask_and_a_closed_task_has_nothing(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    token = gateway.token("bot", "t")
    email = (await gateway.call("crm", token=token)).json["email"]
    others = [token, gateway.operator("auditor"), gateway.operator("approver")]
    assert [(await unmask(gateway, "t", email, one)).status for one in others] == [401, 403, 403]
    orchestrator = gateway.operator("orchestrator")
    assert (await gateway.post("/v1/tasks/t/unmask", {}, token=orchestrator)).code == "ERR721"
    await gateway.post("/v1/tasks/t/close", {}, token=orchestrator)
    assert (await unmask(gateway, "t", email)).code == "ERR712"


def changed(result):
    return {name for name in CUSTOMER if result[name] != CUSTOMER[name]}


async def test_each_tool_and_model_has_its_own_types(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    assert changed((await gateway.call("crm")).json) == set(CUSTOMER) - {"date_of_birth"}
    assert changed((await gateway.call("few")).json) == {"api_key", "date_of_birth", "link"}
    tool.answers["/v1/chat/completions"] = lambda seen: completion(seen, "Done.")
    prompt = [{"role": "user", "content": "ines@example.com has +86 138 0013 8000"}]
    await gateway.post("/v1/chat/completions", {"model": "m", "messages": prompt})
    assert tool.seen[-1].json["messages"][0]["content"].startswith("ines@example.com has <PHONE_")


async def test_the_policy_sets_the_types_for_the_rest(embedded_lab):
    gateway = await embedded_lab.start(POLICY + "pii: {types: [date_of_birth, email]}")
    assert changed((await gateway.call("crm")).json) == {"date_of_birth", "email"}
    message = await gateway.post("/v1/messages", {"target": "other", "payload": CUSTOMER})
    assert changed(message.json["payload"]) == {"date_of_birth", "email"}


async def test_a_named_url_parameter_is_kept(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    usual, kept = [(await gateway.call(name)).json["link"] for name in ("crm", "links")]
    assert "Zx81" not in usual
    assert kept.startswith("https://files.example/a?token=Zx81Kq0pLm3Nv7Bt5Ry2&password=")
    assert "Xk7m" not in kept
