"""Real gateways on loopback, in this process or in their own, and a client for them."""

import asyncio
import inspect
import itertools
import json
import textwrap
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass

from yarl import URL

from maf_gateway.demo.process import GatewayProcess, run_command
from maf_gateway.keys import load_keyring
from maf_gateway.server import Settings, running
from maf_gateway.tokens import Role, Tokens

SECRET = "planted-secret-of-the-tests"


async def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while True:
        found = check()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        assert time.monotonic() < deadline, "it never came true"
        await asyncio.sleep(0.02)


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        return self.body.decode()

    @property
    def code(self):
        return "ok" if self.status < 300 else self.json["code"]

    @property
    def replayed(self):
        return self.headers.get("Idempotent-Replayed") == "true"

    @property
    def id(self):
        return self.headers["MAF-Call-Id"]


class Client:
    def __init__(self, http, url, admin_url, stop):
        self.http, self.url, self.admin_url, self.stop = http, url, admin_url, stop
        self.tokens = Tokens(load_keyring(None, create=False))

    def token(self, agent, task=None):
        return self.tokens.for_agent(agent, 3600, task)

    def operator(self, role="admin", name="operator"):
        return self.tokens.for_operator(name, Role(role), 3600)

    async def send(self, method, url, token=None, body=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        async with self.http.request(
            method, URL(url, encoded=True), data=data, headers=headers, **options
        ) as response:
            return Reply(response.status, response.headers, await response.read())

    async def post(self, path, body=None, *, agent="bot", token=None, task=None, key=None, **more):
        named = {"MAF-Task-Id": task, "Idempotency-Key": key}
        headers = {k: v for k, v in named.items() if v is not None} | more.pop("headers", {})
        token = token or self.token(agent)
        return await self.send("POST", self.url + path, token, body, headers, **more)

    async def call(self, tool, arguments=None, **options):
        return await self.post(f"/v1/tools/{tool}", arguments, **options)

    async def codes(self, times, tool, arguments=None, **options):
        return [(await self.call(tool, arguments, **options)).code for _ in range(times)]

    async def get(self, path, agent="bot", token=None, **options):
        return await self.send("GET", self.url + path, token or self.token(agent), **options)

    async def admin(self, method, path, body=None, role="admin", name="operator"):
        return await self.send(method, self.admin_url + path, self.operator(role, name), body)

    async def decide(self, held, verb="approve", name="ana", **body):
        path = f"/admin/approvals/{held.json['approval_id']}/{verb}"
        return await self.admin("POST", path, body, "approver", name)

    async def pending(self, role="approver", name="ana"):
        return (await self.admin("GET", "/admin/approvals", None, role, name)).json["approvals"]

    async def roll_back(self, task, **body):
        return await self.admin("POST", f"/admin/tasks/{task}/rollback", body)

    async def resolve(self, call_id, outcome):
        return await self.admin("POST", f"/admin/calls/{call_id}/resolve", {"outcome": outcome})

    async def audit(self, **filters):
        """Oldest first."""
        query = URL().with_query({"limit": 1000} | filters)
        return (await self.admin("GET", f"/admin/audit{query}")).json["records"][::-1]

    async def feed(self, after="", **more):
        return await self.admin("GET", f"/admin/audit/feed{URL().with_query(after=after, **more)}")

    async def follow(self, after="", **more):
        """The feed's records up to its end, and the cursor there."""
        records = []
        while (page := (await self.feed(after, **more)).json)["records"]:
            records, after = records + page["records"], page["next"]
        return records, page["next"]

    async def record(self, reply):
        return (await self.audit(call_id=reply.id))[-1]

    async def is_ready(self):
        return (await self.get("/readyz")).status == 200

    async def policy_state(self):
        return (await self.admin("GET", "/admin/policy")).json


class Lab:
    def __init__(self, folder, stores, tool, http, stack, monkeypatch):
        self.folder, self.stores, self.tool, self.http = folder, stores, tool, http
        self.policy = folder / "policy" / "main.yaml"
        self.policy.parent.mkdir()
        self.secrets = {"MAF_SECRET": SECRET}
        self._stack = stack
        self._logs = (folder / f"gateway-{number}.log" for number in itertools.count())
        monkeypatch.setenv("MAF_SECRET", SECRET)

    def write(self, policy, file=None):
        """`$TOOL` stands for the mock tool's address."""
        (file or self.policy).write_text(textwrap.dedent(policy).replace("$TOOL", self.tool.url))

    async def start(self, policy=None, **settings):
        if policy:
            self.write(policy)
        stack = await self._stack.enter_async_context(AsyncExitStack())
        settings = Settings(self.policy.parent, self.stores, drain_s=0.2, **settings)
        up = await stack.enter_async_context(running(settings))
        client = Client(self.http, up.url, up.admin_url, stack.aclose)
        client.gateway = up.gateway
        return client

    def environment(self):
        named = {"MAF_REDIS": self.stores.redis, "MAF_POSTGRES": self.stores.postgres}
        places = {"MAF_POLICY": str(self.policy.parent), "MAF_STATE": str(self.stores.state)}
        return places | self.secrets | {name: url for name, url in named.items() if url}

    async def spawn(self, policy=None, **env):
        if policy:
            self.write(policy)
        log = next(self._logs)
        process = await GatewayProcess.start(log, self.environment() | env)
        self._stack.push_async_callback(process.stop, kill=True)
        client = Client(self.http, process.url, process.admin_url, process.stop)
        client.log, client.process = log, process.process
        return client

    async def command(self, *arguments, **env):
        return await run_command(*arguments, env=self.environment() | env)

    async def operate(self, gateway, *arguments, role="admin"):
        token = gateway.operator(role, "ana")
        return await self.command(
            *arguments, MAF_ADMIN_URL=gateway.admin_url, MAF_OPERATOR_TOKEN=token
        )

    async def reload(self, gateway, policy, file=None):
        before = await gateway.policy_state()
        self.write(policy, file)

        async def changed():
            return (now := await gateway.policy_state()) != before and now

        return await eventually(changed)
