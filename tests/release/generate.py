"""Has a release write the stores that test_stored_data.py opens.

    python -m tests.release.generate RELEASE_PYTHON tests/release/stored/VERSION

RELEASE_PYTHON must import that release, and the folder must hold its policy/. This needs Redis,
PostgreSQL and bubblewrap. Run it once for a release, and never again to make a test pass.
"""

import asyncio
import json
import os
import re
import shutil
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp

from testbed import servers
from tests.release import dumps
from tests.release.shop import EMAIL, REQUESTED_IBAN, SAVED_IBAN, Shop

AGENTS = (
    "clerk", "banker", "pricer", "demoted", "shaky", "restored", "stopped", "thrifty", "talker",
)  # fmt: skip
OPERATORS = {"root": "admin", "ana": "approver", "li": "approver", "flow": "orchestrator"}
SECRETS = {
    "MAF_SECRET": "the-second-secret-of-the-stored-data",
    "MAF_OLD_SECRETS": "the-first-secret-of-the-stored-data",
    "MAF_KERNEL_SECRET": "the-kernels-secret-of-the-stored-data",
}
SERVICE_TOKEN = "the-service-token-of-the-stored-data"
ANSWERS = {
    "fine": "ok", "text": "ok", "refused": "ERR761", "failed": "ERR762", "oversized": "ERR724",
    "deep": "ERR724", "garbled": "ERR724", "dropped": "ERR734",
}  # fmt: skip


async def until(check):
    async with asyncio.timeout(60):
        while not (found := await found if asyncio.iscoroutine(found := check()) else found):
            await asyncio.sleep(0.05)
    return found


class Release:
    def __init__(self, python, folder, env, http):
        self.command = (python, Path(__file__).with_name("in_release.py"))
        self.folder, self.env, self.http = folder, env, http
        self.tokens = {}

    async def output(self, *arguments, **env):
        process = await asyncio.create_subprocess_exec(
            *self.command, *arguments, env=self.env | env, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
        assert process.returncode == 0, printed
        return printed.decode()

    @asynccontextmanager
    async def serving(self, program, **env):
        log = self.folder / f"{program}.log"
        with log.open("w") as output:
            process = await asyncio.create_subprocess_exec(
                *self.command, program, "serve", env=self.env | env, stdout=output, stderr=output
            )
        try:
            urls = r"http://127\.0\.0\.1:\d+"
            await until(lambda: process.returncode or re.search("[Rr]eady.*\n", log.read_text()))
            assert process.returncode is None, log.read_text()
            yield process, re.findall(urls, re.search(".*[Rr]eady.*", log.read_text())[0])
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

    async def send(self, who, path, body=None, expect="ok", *, task=None, key=None, method="POST"):
        named = {"MAF-Task-Id": task, "Idempotency-Key": key}
        headers = {name: value for name, value in named.items() if value}
        headers["Authorization"] = f"Bearer {self.tokens[who]}"
        url = (self.admin_url if path.startswith("/admin") else self.url) + path
        async with self.http.request(method, url, json=body, headers=headers) as response:
            text = await response.text()
        reply = json.loads(text) if "json" in response.content_type else text
        assert ("ok" if response.ok else reply["code"]) == expect, (path, body, reply)
        return {"call_id": response.headers.get("MAF-Call-Id"), "body": reply}

    async def call(self, who, tool, arguments=None, expect="ok", **options):
        return await self.send(who, f"/v1/tools/{tool}", arguments or {}, expect, **options)

    async def hold(self, tool, arguments, **options):
        held = await self.call("clerk", tool, arguments, "ERR751", task="held", **options)
        return held["body"]["approval_id"]

    async def decide(self, approval, verb="approve", **body):
        return (await self.send("ana", f"/admin/approvals/{approval}/{verb}", body))["body"]


async def write_claims(release):
    claims = {}
    for answer, code in ANSWERS.items():
        claims[answer] = await release.call(
            "clerk", "reserve", {"answer": answer}, code, key=answer
        )
    for outcome in ("happened", "did_not_happen"):
        lost = await release.call("clerk", "reserve", {"answer": "dropped"}, "ERR734", key=outcome)
        await release.send("root", f"/admin/calls/{lost['call_id']}/resolve", {"outcome": outcome})
    claims["keyless"] = await release.call("shaky", "credit", {"order": 1}, task="keyless")
    return claims


async def write_approvals(release):
    states = ("pending", "approved", "rejected", "spent")
    ids = {state: await release.hold("credit", {"case": state, "to": EMAIL}) for state in states}
    token = (await release.decide(ids["approved"]))["token"]
    await release.decide(ids["rejected"], "reject", reason="Ask the customer first.")
    spent_token = (await release.decide(ids["spent"]))["token"]
    await release.call("clerk", "credit", {"case": "spent", "to": EMAIL}, task="held", key="spent")
    ids["wire"] = await release.hold("wire", {"account": "A1", "amount": 5}, key="wire")
    await release.decide(ids["wire"])
    ids["skill"] = await release.hold("refund", {"order": 5}, key="refund")
    await release.decide(ids["skill"])
    ids["skill_step"] = await release.hold("refund", {"order": 5}, key="refund")
    ids["command"] = await release.hold("jot", {"note": "held"})
    ids["function"] = await release.hold("add_vat", {"net": 8})
    ids["mcp"] = await release.hold("merge", {"id": 7})
    return {"approvals": ids, "approval_tokens": {"approved": token, "spent": spent_token}}


async def write_tasks(release):
    request = {"task_id": "shared", "agents": ["clerk", "banker"], "request": REQUESTED_IBAN}
    opened = (await release.send("flow", "/v1/tasks", request))["body"]
    release.tokens |= {f"{name} in task": token for name, token in opened["tokens"].items()}
    customer = (await release.call("clerk in task", "get_customer", {"id": 7}))["body"]
    await release.call("clerk in task", "notify", {"to": customer["email"]})
    await release.call("clerk in task", "notify", {"text": "4111 1111 1111 1111"}, "ERR703")
    await release.call("clerk in task", "ship", {"order": 1})
    await release.call("banker in task", "get_customer", {"id": 7})
    await release.call("banker in task", "pay", {"to": SAVED_IBAN, "amount": 60})
    stranger = {"to": "GB29NWBK60161331926819", "amount": 1}
    untrusted = await release.call("banker in task", "pay", stranger, "ERR751")
    await release.send("banker in task", "/v1/messages", {"target": "clerk", "payload": EMAIL})

    await release.call("clerk", "get_customer", {"id": 7}, task="closed")
    await release.send("clerk", "/v1/tasks/closed/close")
    await release.call("thrifty", "get_price", task="budget")
    chat = {"model": "small", "messages": [{"role": "user", "content": "Hello."}]}
    await release.send("talker", "/v1/chat/completions", chat, task="budget")
    await release.send("clerk", "/proxy/news/feed", method="GET")
    return {"placeholder": customer["email"], "untrusted": untrusted["body"]["approval_id"]}


async def write_changes(release):
    for task in ("prices", "undone"):
        for sku in ("tea", "rice"):
            price = {"sku": sku, "price": 99}
            await release.call("pricer", "set_price", price, task=task, key=f"{task}-{sku}")
    await release.send("root", "/admin/tasks/undone/rollback", {})
    first = await release.call("pricer", "jot", {"note": "first"}, task="notes")
    await release.call("pricer", "jot", {"note": "second"}, task="notes")
    return {"first_note": first["call_id"]}


async def write_standing(release):
    await release.send("root", "/admin/agents/stopped/stop", {"reason": "It loops."})
    await release.send("root", "/admin/tools/retired/disable", {})
    for agent in ("demoted", "demoted", "shaky", "restored", "restored"):
        await release.call(agent, "get_price", expect="ERR702")
    await release.send("root", "/admin/agents/restored/restore", {})
    await release.call("restored", "get_price", expect="ERR702")
    await release.call("clerk", "broken", expect="ERR762")
    await release.call("clerk", "rationed")
    form = {"token": release.tokens["ana"]}
    url = f"{release.admin_url}/console/sign-in"
    async with release.http.post(url, data=form, allow_redirects=False) as response:
        return {"cookie": response.headers["Set-Cookie"].partition(";")[0]}


async def write_kernel(release, to):
    env = {
        "MAF_GATEWAY_URL": release.url,
        "MAF_TOKEN": release.tokens["flow"],
        "MAF_SERVICE_TOKENS": f"ana={SERVICE_TOKEN}",
    }
    results = json.loads(await release.output("kernel", **env))
    trace = await release.output("maf", "trace", results["chat"]["trace_id"], "--json")
    (to / "trace.jsonl").write_text(trace, "utf-8")

    headers = {"Authorization": f"Bearer {SERVICE_TOKEN}"}
    async with release.serving("maf", **env) as (_, [url]):

        async def waiting():
            async with release.http.get(f"{url}/v1/tasks/queued", headers=headers) as response:
                task = await response.json()
            return task["status"] == "WAITING_USER" and task

        task = {"workflow": "payout", "id": "queued", "priority": "high"}
        async with release.http.post(f"{url}/v1/tasks", json=task, headers=headers) as response:
            response.raise_for_status()
        return results | {"queued": await until(waiting)}


async def write(release, shop, to):
    shop.answers["/webhook"] = shop.status(503)
    # The first run signs tokens and records with a secret that the second may rotate out.
    first = {"MAF_OLD_SECRETS": ""}
    if old := release.env.get("MAF_OLD_SECRETS"):
        first["MAF_SECRET"] = old
    callers = {name: ["--agent", name] for name in AGENTS}
    callers |= {name: ["--operator", name, "--role", role] for name, role in OPERATORS.items()}
    for name, who in callers.items():
        release.tokens[name] = (await release.output("maf-gateway", "token", *who, **first)).strip()
    async with release.serving("maf-gateway", **first) as (_, urls):
        release.url, release.admin_url = urls
        facts = {"claims": await write_claims(release)}

    async with release.serving("maf-gateway") as (gateway, urls):
        release.url, release.admin_url = urls
        for part in (write_approvals, write_tasks, write_changes, write_standing):
            facts |= await part(release)
        facts["kernel"] = await write_kernel(release, to)
        # A gateway that dies during a write leaves a claim that is still marked as running.
        sent = len(shop.at("/reserve"))
        hung = asyncio.create_task(release.call("clerk", "reserve", {"answer": "hung"}, key="hung"))
        await until(lambda: len(shop.at("/reserve")) > sent)
        await asyncio.sleep(0.5)
        gateway.kill()
        with suppress(aiohttp.ClientError):
            await hung

    verified = await release.output("maf-gateway", "audit", "verify")
    facts["head"] = re.search(r"head: (.*)", verified)[1]
    (to / "audit.jsonl").write_text(await release.output("maf-gateway", "audit", "export"), "utf-8")
    facts["webhooks"] = {seen.headers["webhook-id"]: seen.json for seen in shop.at("/webhook")}
    facts["secrets"] = {name: release.env[name] for name in SECRETS if name in release.env}
    facts["tokens"] = release.tokens
    (to / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")


async def generate(python, stored, name, settings):
    shutil.rmtree(to := stored / name, ignore_errors=True)
    to.mkdir()
    with tempfile.TemporaryDirectory() as folder:
        state, policy = Path(folder, "state"), str(stored / "policy")
        env = {key: value for key, value in os.environ.items() if not key.startswith("MAF_")}
        env["PATH"] += f"{os.pathsep}{Path(servers.program('bwrap')).parent}"
        env |= {"MAF_STATE": str(state), "MAF_POLICY": policy, "MAF_AGENTS": policy}
        env |= {"MAF_PORT": "0", "MAF_ADMIN_PORT": "0", "MAF_SERVICE_PORT": "0"} | settings
        async with Shop().serving() as shop, aiohttp.ClientSession() as http:
            await write(Release(python, Path(folder), env, http), shop, to)
        dumps.save_folder(state, to / "state")


def main(python, folder):
    stored = Path(folder).resolve()
    asyncio.run(generate(python, stored, "embedded", {}))
    with servers.redis() as redis, servers.postgres() as postgres:
        database = postgres.new_database()
        places = dict.fromkeys(("MAF_REDIS", "MAF_STATE_STORE"), redis.url)
        places |= dict.fromkeys(("MAF_POSTGRES", "MAF_TRACE_STORE"), database)
        asyncio.run(generate(python, stored, "shared", places | SECRETS))
        dumps.save_redis(redis.url, stored / "shared" / "redis.jsonl")
        dumps.save_postgres(database, stored / "shared" / "postgres.sql")


if __name__ == "__main__":
    main(*sys.argv[1:])
