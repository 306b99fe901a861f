import asyncio
import base64

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.webhooks.alerts import EVENTS_A_MINUTE
from tests.support.lab import eventually

KEY = "whsec_" + base64.b64encode(b"a key that the tests plant").decode()
POLICY = f"""
tools:
  - {{name: pay, endpoint: $TOOL/pay, permission_level: 4}}
  - {{name: note, endpoint: $TOOL/note, permission_level: 2}}
agents:
  - {{name: bot, level: 2, tools: [pay, note]}}
  - {{name: free, level: 5, autonomy: {{bad_in_a_row: 1}}}}
policy:
  - rule: no_cards
    action: deny
    effect: block_and_alert
    condition: {{data_contains: credit_card}}
webhooks:
  - {{name: siem, url: $TOOL/siem, secret: {KEY}}}
  - {{name: chat, url: $TOOL/chat, format: slack, events: tool.unregistered}}
"""


def events(tool):
    return [Webhook(KEY).verify(seen.body, dict(seen.headers)) for seen in tool.at("/siem")]


async def test_each_event_is_announced_once_signed_and_without_personal_data(lab, tool):
    gateway = await lab.start(POLICY)
    tool.answers["/note"] = tool.drop
    private = {"arguments": {"to": "ines@example.com"}, "task": "ines@example.com"}
    held = [await gateway.call("pay", **private) for _ in range(2)]
    await gateway.decide(held[0], "reject", reason="ask ines@example.com")
    await gateway.call("note", {"card": "4111 1111 1111 1111"})
    await gateway.codes(2, "note", **private)
    await gateway.call("mail_ines@example.com")
    await gateway.call("pay", agent="free")
    await eventually(lambda: len(tool.at("/siem")) >= 6 and tool.at("/chat"))
    await asyncio.sleep(0.4)
    by_type = {event["type"]: event["data"] for event in events(tool)}
    assert (len(by_type), len(tool.at("/siem")), len(tool.at("/chat"))) == (6, 6, 1)
    assert by_type["approval.requested"]["approval_id"] == held[0].json["approval_id"]
    assert by_type["call.blocked"]["rule"] == "no_cards"
    sent = b"".join(seen.body for seen in tool.at("/siem") + tool.at("/chat"))
    assert (b"ines" in sent, b"4111 " in sent) == (False, False)


@pytest.mark.parametrize("status", [500, 307])
async def test_a_failed_delivery_is_retried_across_a_restart_under_its_id(lab, tool, status):
    tool.answers["/siem"] = lambda _: web.Response(status=status, headers={"Location": "/moved"})
    gateway = await lab.start(POLICY)
    await gateway.call("pay")

    async def failed():
        return 'outcome="failed"' in (await gateway.admin("GET", "/metrics")).text

    await eventually(failed)
    await gateway.stop()
    tries = len(tool.seen)
    del tool.answers["/siem"]
    await lab.start()
    await eventually(lambda: len(tool.seen) > tries, seconds=30)
    assert len({(seen.path, seen.headers["webhook-id"]) for seen in tool.seen}) == 1
    assert events(tool)[-1]["type"] == "approval.requested"


async def test_replicas_share_the_outbox_and_an_agent_cannot_flood_it(shared_lab, tool):
    a, b = await shared_lab.start(POLICY), await shared_lab.start()
    tool.answers["/chat"] = tool.hang
    await asyncio.gather(*(gateway.call("invented") for gateway in [a, b] * EVENTS_A_MINUTE))
    await eventually(lambda: len(tool.at("/siem")) >= EVENTS_A_MINUTE)
    await asyncio.sleep(0.4)
    assert len({e["data"]["call_id"] for e in events(tool)}) == len(events(tool)) == EVENTS_A_MINUTE


async def test_an_agents_words_stay_plain_text_in_slack(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    await gateway.call("%3C!channel%3E%0ANext:%20*run*")
    message = (await eventually(lambda: tool.at("/chat")))[0].json
    assert "channel" not in message["text"]
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}
    assert "tool: <!channel> Next: *run*" in message["blocks"][1]["text"]["text"].splitlines()


async def test_headers_authenticate_a_delivery_and_never_reach_an_agent(embedded_lab, tool):
    token = embedded_lab.folder / "token"
    token.write_text("first-planted-token\n")
    hook = f"{{name: hec, url: $TOOL/hec, headers: {{Authorization: 'Splunk ${{file:{token}}}'}}}}"
    gateway = await embedded_lab.start(f"{POLICY}  - {hook}")
    tool.answers["/note"] = lambda _: web.json_response({"seen": "first-planted-token"})
    assert "planted" not in (await gateway.call("note")).text
    await gateway.call("pay")
    (delivery,) = await eventually(lambda: tool.at("/hec"))
    assert delivery.headers["Authorization"] == "Splunk first-planted-token"
    assert "webhook-signature" not in delivery.headers
    assert "Authorization" not in (await eventually(lambda: tool.at("/siem")))[0].headers

    for headers in ("{Webhook-Id: x}", "{'a b': x}", '{a: "x\\ny"}', "{a: '${env:UNSET}'}", "{}"):
        embedded_lab.write(f"webhooks: [{{name: hec, url: $TOOL, headers: {headers}}}]")
        with pytest.raises(SetupError, match=r"header|UNSET"):
            load_policy(embedded_lab.policy)
