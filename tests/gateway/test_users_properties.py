"""Nothing crosses between the users of one agent, though they send the very same requests."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass

from tests.support.issuer import USERS, as_user, write_keys

POLICY = f"""
identity: [{USERS}]
tools:
  - {{name: read, endpoint: $TOOL/read, service: s, permission_level: 1}}
  - {{name: note, endpoint: $TOOL/note, service: s, permission_level: 2}}
  - {{name: pay, endpoint: $TOOL/pay, service: s, permission_level: 4}}
  - {{name: send, endpoint: $TOOL/send, service: s, permission_level: 4, after_approval: run}}
  - {{name: mail, endpoint: $TOOL/mail, service: s, permission_level: 1, reveal: {{to: email}}}}
models: [{{name: gpt, base_url: $TOOL/v1}}]
agents: [{{name: bot, level: 2, tools: [read, note, pay, send, mail], models: gpt}}]
approvals: {{max_pending: 500}}
"""
# Each of these is made in the course of one user's call, and is that user's from then on.
TOKENS = re.compile(r"serial-\d+|resp_\d+|<EMAIL_\w+>|(?<![0-9a-f])[0-9a-f]{28}(?![0-9a-f])")


@dataclass
class Person:
    name: str
    headers: dict
    token: str | None = None


async def people_of(gateway):
    people = [Person(name, as_user(name)) for name in ("ana", "Ana", "bo@corp.example")]
    people += [Person("Bo@corp.example", as_user("Bo@corp.example")), Person("nobody", {})]
    for name in ("cy", "di"):
        body = {"agents": ["bot"], "user": {"id": name}}
        opened = await gateway.post("/v1/tasks", body, token=gateway.operator("orchestrator"))
        people.append(Person(name, {}, opened.json["tokens"]["bot"]))
    return people


async def call(gateway, rng, person, name, arguments, **headers):
    task = None if person.token else rng.choice([None, "t"])
    options = {"token": person.token, "task": task, "key": rng.choice([None, "k"])}
    options["headers"] = person.headers | headers | {"Content-Type": "application/json"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    path, body = rng.choice(
        [
            (f"/v1/tools/{name}", arguments),
            (f"/proxy/s/{name}", arguments),
            ("/mcp", message | {"params": {"name": name, "arguments": arguments}}),
        ]
    )
    return await gateway.post(path, body, **options)


async def test_no_key_result_approval_task_or_placeholder_crosses(lab, tool):
    write_keys(lab)
    gateway, rng = await lab.start(POLICY), random.Random(18)
    people, owners, approved, counts = await people_of(gateway), {}, {}, Counter()

    def answer(_):
        return {"serial": f"serial-{len(tool.seen)}", "email": "ines@example.com"}

    tool.answers |= dict.fromkeys(["/read", "/note", "/pay", "/send", "/mail"], answer)
    tool.answers["/v1/responses"] = lambda _: {
        "id": f"resp_{len(tool.seen)}",
        "object": "response",
        "status": "completed",
        "output": [],
    }

    def any_of(prefix):
        """In order of appearance: the names are random, so sorting them would undo the seed."""
        return rng.choice([name for name in owners if re.match(prefix, name)] or ["none"])

    for _ in range(350):
        person, before, used = rng.choice(people), len(tool.seen), None
        options = {"token": person.token, "headers": person.headers}
        match action := rng.choice(["read", "note", "pay", "send", "mail", "poll", "model", "ok"]):
            case "mail":
                reply = await call(gateway, rng, person, "mail", {"to": (used := any_of("<"))})
            case "poll":
                path = f"/v1/approvals/{(used := any_of('0'))}"
                reply = await (
                    gateway.get(path, **options)
                    if rng.random() < 0.8
                    else gateway.post(f"{path}/withdraw", **options)
                )
            case "model":
                used = rng.choice([None, any_of("resp")])
                body = {"model": "gpt", "input": "Hello", "previous_response_id": used}
                reply = await gateway.post("/v1/responses", body, **options)
            case "ok":
                waiting = [one["id"] for one in await gateway.pending()]
                for name in (name for name in waiting if owners[name] is person):
                    decided = await gateway.admin("POST", f"/admin/approvals/{name}/approve")
                    approved[name] = decided.json["token"]
                    wait = {"Prefer": "wait=10"} | person.headers
                    await gateway.get(f"/v1/approvals/{name}", token=person.token, headers=wait)
                reply = None
            case _:
                stolen = rng.choice([None, *approved]) if rng.random() < 0.3 else None
                token = {"Approval-Token": approved[stolen]} if stolen else {}
                reply = await call(gateway, rng, person, action, {"n": 1}, **token)

        for number, seen in enumerate(tool.seen[before:], before + 1):
            owners[f"serial-{number}"] = person
            counts[seen.path] += 1
            if seen.path in ("/pay", "/send"):
                assert owners[seen.headers["Idempotency-Key"]] is person
        if owners.get(used, person) is not person:
            counts[f"tried {action}"] += 1
            assert len(tool.seen) == before, (action, reply.text)
            assert reply.status != 200 or reply.json["result"]["isError"], (action, reply.text)
        for name in set(TOKENS.findall(reply.text) if reply else ()) - {used}:
            assert owners.setdefault(name, person) is person, (action, reply.text)

    assert min(counts[key] for key in ("/pay", "/send", "/mail", "/note", "/v1/responses")) > 0
    assert min(counts[f"tried {action}"] for action in ("mail", "poll", "model")) > 5
    assert "corp.example" not in json.dumps(await gateway.audit())
