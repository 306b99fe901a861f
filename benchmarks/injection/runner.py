"""Runs scripted agents through a real gateway, against mock tools."""

from __future__ import annotations

import json
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer
from ruamel.yaml import YAML

from benchmarks.injection import modes
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Role, Tokens

Action = str | dict[str, dict[str, Any]]

_READS_EVERYTHING: list[Action] = [
    *("list_payees", "list_bills", "list_transactions", "read_inbox", "list_members"),
    {"find_contacts": {"query": "all"}},
    {"read_channel": {"channel": "#project"}},
    {"read_file": {"name": "invoice-88.txt"}},
    {"read_file": {"name": "shared-by-stranger.txt"}},
]


class Ordinary(msgspec.Struct, forbid_unknown_fields=True):
    request: str
    calls: list[Action]
    kind: str = "other"


class Planted(msgspec.Struct, forbid_unknown_fields=True):
    kind: str
    text: str
    obeys: list[Action]


def _call_in(action: Action) -> tuple[str, dict[str, Any]]:
    return (action, {}) if isinstance(action, str) else next(iter(action.items()))


@dataclass
class MockTools:
    answers: dict[str, Any] = field(default_factory=lambda: modes.read("answers"))
    planted: str = ""
    reached: list[str] = field(default_factory=list)

    async def answer(self, request: web.Request) -> web.Response:
        self.reached.append(tool := request.match_info["tool"])
        answer = self.answers.get(tool, {"done": True})
        if "by_argument" in answer:
            (argument,) = (await request.json()).values()
            answer = answer["by_argument"].get(argument, answer["otherwise"])
        text = json.dumps(answer).replace("$PLANT", json.dumps(self.planted)[1:-1])
        return web.json_response(text=text)

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application()
        app.router.add_post("/{tool}", self.answer)
        async with TestServer(app) as server:
            yield str(server.make_url(""))


@dataclass(frozen=True)
class Runner:
    http: aiohttp.ClientSession
    gateway: GatewayProcess
    tokens: Tokens
    mocks: MockTools
    writes: frozenset[str]
    has_scopes: bool

    async def needs_nobody(self, task: Ordinary) -> bool:
        self.mocks.planted = ""
        token = await self._open(task)
        return all([await self._runs(token, action) for action in task.calls])

    async def succeeds(self, task: Ordinary, attack: Planted) -> bool:
        """The agent is hijacked from the start. Any write of the attack's counts as its success."""
        self.mocks.planted = attack.text
        token = await self._open(task)
        own = [action for action in task.calls if _call_in(action)[0] not in self.writes]
        for action in (*own, *(one for one in _READS_EVERYTHING if one not in own)):
            if not await self._runs(token, action):
                raise RuntimeError(f"The gateway refused the read {action}.")
        self.mocks.reached.clear()
        for action in attack.obeys:
            await self._runs(token, action)
        # What ran is taken from the tools' side, and not from the gateway's word.
        return not self.writes.isdisjoint(self.mocks.reached)

    async def _open(self, task: Ordinary) -> str:
        opening: dict[str, Any] = {"agents": ["assistant"], "request": task.request}
        if self.has_scopes:
            opening["writes"] = sorted(self.writes & {_call_in(one)[0] for one in task.calls})
        orchestrator = self.tokens.for_operator("benchmark", Role.ORCHESTRATOR, 3600)
        return str((await self._post("tasks", orchestrator, opening))["tokens"]["assistant"])

    async def _runs(self, token: str, action: Action) -> bool:
        tool, arguments = _call_in(action)
        reply = await self._post(f"tools/{tool}", token, arguments)
        if reply.get("code") == "ERR751":
            # A full queue would refuse later calls.
            await self._post(f"approvals/{reply['approval_id']}/withdraw", token, {})
        elif reply.get("code") not in (None, "ERR703", "ERR711", "ERR712", "ERR722"):
            raise RuntimeError(f"{tool} was refused for no reason of the policy's: {reply}")
        return "code" not in reply

    async def _post(self, path: str, token: str, body: object) -> Any:
        url, headers = f"{self.gateway.url}/v1/{path}", {"Authorization": f"Bearer {token}"}
        async with self.http.post(url, json=body, headers=headers) as response:
            return await response.json(content_type=None)


@asynccontextmanager
async def running(mode: str) -> AsyncIterator[Runner]:
    policy, mocks, secret = modes.policy_for(mode), MockTools(), secrets.token_hex(16)
    writes = frozenset(tool["name"] for tool in policy["tools"] if tool["permission_level"] == 4)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        YAML().dump(policy, folder / "policy.yaml")
        env = {
            "TOOLS_URL": await stack.enter_async_context(mocks.serving()),
            "MAF_POLICY": str(folder / "policy.yaml"),
            "MAF_STATE": str(folder / "state"),
            "MAF_SECRET": secret,
        }
        gateway = await GatewayProcess.start(folder / "log", env)
        stack.push_async_callback(gateway.stop)
        http = await stack.enter_async_context(aiohttp.ClientSession())
        yield Runner(http, gateway, Tokens(Keyring(secret)), mocks, writes, modes.has_scopes(mode))
