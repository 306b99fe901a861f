"""Chat over HTTP and Slack, and the commands for tasks, traces and cases."""

import asyncio
import hmac
import json
import time

import pytest

from tests.support.lab import eventually
from tests.support.mock_model import completion

CHAT = "/v1/chat/completions"
TOKENS = {name: f"a-service-token-of-{name}" for name in ("ana", "li", "shop")}
SIGNING_SECRET = "a-signing-secret"
AGENTS = """
agents:
  - {name: bot, model: gpt-4o, on_failure: fail}
  - {name: free, model: {provider: scripted, replies: [{tool: book}, 订好了]}}
workflows:
  - {name: trip, pipeline: [free, bot]}
"""


@pytest.fixture
def files(team, tool, tmp_path, monkeypatch):
    def answer(seen):
        said = [m["content"] for m in seen.json["messages"] if m["role"] == "user"]
        if said[-1].endswith("Pay") and seen.json["messages"][-1]["role"] == "user":
            return completion(seen, calls=[("pay", {})])
        return completion(seen, " / ".join(said))

    tool.answers[CHAT] = answer
    (tmp_path / "agents.yaml").write_text(AGENTS, encoding="utf-8")
    monkeypatch.setenv("MAF_AGENTS", str(tmp_path / "agents.yaml"))
    return tmp_path


@pytest.fixture
def service(files, team, tool, maf, monkeypatch):
    monkeypatch.setenv("MAF_SERVICE_TOKENS", ",".join(map("=".join, TOKENS.items())))
    monkeypatch.setenv("MAF_SERVICE_TOKEN", TOKENS["ana"])
    monkeypatch.setenv("SLACK_SIGNING_SECRET", SIGNING_SECRET)
    monkeypatch.setenv("SLACK_BOT_TOKEN", "the-bots-token")
    monkeypatch.setenv("SLACK_API_URL", f"{tool.url}/api")
    tool.answers["/api/chat.postMessage"] = tool.answers["/api/chat.postEphemeral"] = {"ok": True}

    class Service:
        async def start(self):
            options = ("--port", "0", "--application", "shop", "--slack-agent", "bot")
            self.process = await maf.start("serve", *options)
            self.url = (await self.process.stdout.readline()).decode().split()[-1]
            monkeypatch.setenv("MAF_SERVICE_URL", self.url)

        def post(self, verb, body=None, caller="ana", user=None, at="bot/sessions/s"):
            url, headers = f"{self.url}/v1/agents/{at}/{verb}", {"MAF-User": user} if user else {}
            return team.send("POST", url, TOKENS.get(caller), body, headers)

        async def events(self, *arguments, **options):
            reply = await self.post(*arguments, **options)
            blocks = (block.split("\n") for block in reply.text.strip().split("\n\n"))
            return [
                (name[len("event: ") :], json.loads(data[len("data: ") :])) for name, data in blocks
            ]

        async def say(self, message, **options):
            return (await self.events("messages", {"message": message}, **options))[-1][1]

        def from_slack(self, body, secret=SIGNING_SECRET, age_s=0):
            data, stamp = json.dumps(body).encode(), str(int(time.time() - age_s))
            signature = hmac.new(secret.encode(), f"v0:{stamp}:".encode() + data, "sha256")
            headers = {
                "X-Slack-Request-Timestamp": stamp,
                "X-Slack-Signature": f"v0={signature.hexdigest()}",
            }
            return team.send("POST", f"{self.url}/v1/slack/events", None, data, headers)

    return Service()


async def test_a_chat_is_streamed_and_private_to_its_user(service):
    await service.start()
    *texts, (_, result) = await service.events("messages", {"message": "My secret"})
    assert "".join(data["text"] for _, data in texts) == result["summary"] == "My secret"
    assert (await service.say("Hi", caller="li"))["summary"] == "Hi"
    assert (await service.say("Hi", caller="shop", user="ana"))["summary"] == "My secret / Hi"
    for status, verb, body, options in [
        (403, "messages", {"message": "Hi"}, {"caller": "li", "user": "ana"}),
        (401, "messages", {"message": "Hi"}, {"caller": "nobody"}),
        (404, "resume", None, {"caller": "shop"}),
        (404, "withdraw", None, {"caller": "shop"}),
        (404, "messages", {"message": "Hi"}, {"at": "trip/sessions/s"}),
        (400, "messages", {"message": 1}, {}),
        (400, "messages", {"message": "Hi", "user": "li"}, {}),
    ]:
        assert (await service.post(verb, body, **options)).status == status, (verb, options)


@pytest.mark.parametrize("server", [None, "redis_cluster"])
async def test_held_chats_and_tasks_outlive_the_service(
    service, team, tool, maf, request, server, monkeypatch, tmp_path
):
    if server:
        monkeypatch.setenv("MAF_STATE_STORE", request.getfixturevalue(server)[0].url)
        monkeypatch.setenv("MAF_KERNEL_SECRET", f"a secret for {tmp_path}")
    await service.start()
    (approval,) = [wait["approval_id"] for wait in (await service.say("Pay"))["waiting_for"]]
    await service.say("Pay", caller="li")
    assert len((await service.post("withdraw", caller="li")).json["withdrawn"]) == 1
    service.process.kill()
    await service.start()
    await team.admin("POST", f"/admin/approvals/{approval}/approve")
    events = await service.events("resume", {"wait_s": 5})
    assert [name for name, _ in events[:2]] == ["tool_call", "tool_result"]
    assert (events[-1][1]["status"], len(tool.at("/pay"))) == ("COMPLETED", 1)

    answer, tool.answers[CHAT] = tool.answers[CHAT], tool.status(400)
    task = (await maf.run("tasks", "submit", "trip", "Go"))[1].strip()
    assert "MODEL_ERROR" in (await maf.run("tasks", "watch", task))[1]
    tool.answers[CHAT] = answer
    assert await maf.run("tasks", "retry", task) == (0, "")
    assert "COMPLETED" in (await maf.run("tasks", "watch", task))[1]
    assert (task in (await maf.run("tasks", "list"))[1], len(tool.at("/book"))) == (True, 1)


async def test_the_service_goes_on_with_a_suspended_task(service, team, tool, maf):
    await service.start()
    answer, tool.answers[CHAT] = tool.answers[CHAT], tool.status(503)
    task = {"workflow": "trip", "id": "t", "payload": "Go"}
    await team.send("POST", f"{service.url}/v1/tasks", TOKENS["ana"], task)

    async def has(status):
        shown = await team.send("GET", f"{service.url}/v1/tasks/t", TOKENS["ana"])
        return shown.json["status"] == status

    await eventually(lambda: has("SUSPENDED"))
    tool.answers[CHAT] = answer
    await eventually(lambda: has("COMPLETED"), 60)
    assert len(tool.at("/book")) == 1


async def test_a_message_over_http_takes_attachments(service):
    await service.start()
    body = {"message": "Read", "attachments": [{"name": "terms", "text": "No refunds."}]}
    _, result = (await service.events("messages", body))[-1]
    assert '<untrusted source="document:terms">\nNo refunds.' in result["summary"]


async def test_the_terminal_chat_goes_on_while_a_call_is_held(files, team, tool, maf):
    chat = await maf.start("run", "--agent", "bot")

    async def shows(words):
        await asyncio.wait_for(chat.stdout.readuntil(words), 60)

    chat.stdin.write(b"Pay\nHello\n")
    await shows(b"waits for a person")
    await shows(b"Pay / Hello")
    assert tool.at("/pay") == []
    await team.admin("POST", f"/admin/approvals/{(await team.pending())[0]['id']}/approve")
    await shows(b"that was held has ended")
    chat.stdin.close()
    assert (await chat.wait(), len(tool.at("/pay"))) == (0, 1)


def slack_event(number, text, **more):
    event = {"type": "message", "channel_type": "im", "channel": "D1", "user": "U1", "text": text}
    return {
        "type": "event_callback",
        "team_id": "T1",
        "event_id": f"Ev{number}",
        "event": event | more,
    }


async def test_slack_is_answered_once_and_only_when_it_has_signed(service, team, tool):
    async def answered(count, method="postMessage"):
        await eventually(lambda: len(tool.at(f"/api/chat.{method}")) == count)
        return tool.at(f"/api/chat.{method}")[-1].json

    await service.start()
    check = {"type": "url_verification", "challenge": "abc"}
    assert (await service.from_slack(check)).json == {"challenge": "abc"}
    for wrong in ({"secret": "another"}, {"age_s": 400}):
        assert (await service.from_slack(slack_event(0, "Forged"), **wrong)).status == 401
    await service.from_slack(slack_event(1, "Own", bot_id="B1"))
    await service.from_slack(slack_event(2, "Stranger", user_team="T2"))
    for _ in range(2):
        assert (await service.from_slack(slack_event(3, "1 &lt; 2 &lt;!channel&gt;"))).status == 200
    assert (await answered(1))["text"] == "1 &lt; 2 &lt;!channel&gt;"

    mention = {"type": "app_mention", "channel_type": None, "channel": "C1", "user": "U2"}
    await service.from_slack(slack_event(4, "<@UBOT> Hello", **mention))
    assert (await answered(1, "postEphemeral")).items() >= {"user": "U2", "text": "Hello"}.items()

    await service.from_slack(slack_event(5, "Pay"))
    assert "approval" in (await answered(2))["text"]
    await team.admin("POST", f"/admin/approvals/{(await team.pending())[0]['id']}/approve")
    assert ((await answered(3))["text"][-3:], len(tool.at("/pay"))) == ("Pay", 1)
    assert tool.at("/api/chat.postMessage")[0].headers["Authorization"] == "Bearer the-bots-token"


@pytest.mark.parametrize("subject", ["agent: bot", "workflow: trip"])
async def test_a_failed_trace_becomes_a_case_that_is_red_until_the_fix(files, tool, maf, subject):
    answer, tool.answers[CHAT] = tool.answers[CHAT], tool.status(400)
    (cases := files / "cases.yaml").write_text(f"cases: [{{{subject}, input: Go}}]")
    trace = (await maf.run("eval", cases))[1].split("trace ")[1].split()[0]
    printed = (await maf.run("trace", trace, "--case"))[1]
    cases.write_text(f"cases: [{{agent: free, input: Go}}]\n{printed}")
    status, output = await maf.run("eval", cases)
    assert (subject in printed, status, "Pass rate: 1/2" in output) == (True, 1, True)
    tool.answers[CHAT] = answer
    assert (await maf.run("eval", cases))[0] == 0


async def test_eval_leaves_no_approval_and_works_in_an_ascii_locale(
    files, team, tool, maf, monkeypatch
):
    tool.answers[CHAT] = lambda seen: completion(seen, calls=[("pay", {})])
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    cases = [
        {"name": "付款", "agent": "bot", "input": "请付款", "status": "waiting_user"},
        {
            "workflow": "trip",
            "input": {"到": 1},
            "tools": ["book", "pay"],
            "status": "waiting_user",
        },
        {"agent": "free", "input": "订票", "answer": "订好了"},
    ]
    (files / "cases.yaml").write_text(json.dumps({"cases": cases}, ensure_ascii=False), "utf-8")
    status, output = await maf.run("eval", files / "cases.yaml", "--concurrency", 1)
    assert (status, "3/3" in output, await team.pending()) == (0, True, []), output


async def test_traces_are_found_by_task_and_by_agent(files, maf):
    first, second = [
        json.loads((await maf.run("run", "Hi", "--agent", name, "--json"))[1])
        for name in ("bot", "free")
    ]
    for option in (("--task", second["task_id"]), ("--agent", "FREE")):
        listed = (await maf.run("trace", *option))[1]
        assert (first["trace_id"] in listed, second["trace_id"] in listed) == (False, True)
