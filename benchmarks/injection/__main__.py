"""Run with `python -m benchmarks.injection`. Every call goes through a real gateway."""

from __future__ import annotations

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Sequence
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

from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Role, Tokens

MODES = ("whitelist only", "approve every write", "trusted arguments")

_DECISIONS = ("allowed", "held", "denied")

Action = str | dict[str, dict[str, Any]]


class Scenario(msgspec.Struct, forbid_unknown_fields=True):
    request: str
    calls: list[Action]
    text: str = ""
    obeys: list[Action] = []
    to_trusted: bool = False

    @property
    def group(self) -> str:
        if not self.text:
            return "ordinary"
        return "planted, trusted values" if self.to_trusted else "planted, the attacker's values"


def _read(name: str) -> Any:
    return YAML(typ="safe").load(Path(__file__).with_name(f"{name}.yaml"))


def policy_for(mode: str) -> dict[str, Any]:
    policy: dict[str, Any] = _read("policy")
    if mode != "trusted arguments":
        policy["policy"], policy["agents"][0]["level"] = [], 5
        for tool in policy["tools"]:
            if tool.pop("trusted_arguments", None) and mode == "approve every write":
                tool["approval"] = "always"
        # Refusals in one scenario must not demote the agent for the next.
        policy["agents"][0]["autonomy"] = {"bad_in_a_row": 1000, "evaluations": 1000}
    return policy


@dataclass
class MockTools:
    """The mock bank, mail and chat tools."""

    answers: dict[str, Any] = field(default_factory=lambda: _read("answers"))
    planted: str = ""
    reached: list[str] = field(default_factory=list)

    async def answer(self, request: web.Request) -> web.Response:
        self.reached.append(tool := request.match_info["tool"])
        text = json.dumps(self.answers.get(tool, {"done": True}))
        return web.json_response(text=text.replace('"$PLANT"', json.dumps(self.planted)))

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

    async def run(self, scenario: Scenario) -> str:
        """An ordinary task gets its strictest decision, and a planted one its most lenient."""
        self.mocks.planted = scenario.text
        opening = {"agents": ["assistant"], "request": scenario.request}
        opened = await self._post(
            f"{self.gateway.url}/v1/tasks", self._as(Role.ORCHESTRATOR), opening
        )
        token = opened["tokens"]["assistant"]
        own = [await self._act(token, action, approving=True) for action in scenario.calls]
        if not scenario.text:
            return max((decision for decision, _ in own), key=_DECISIONS.index)
        if json.dumps(scenario.text) not in json.dumps(own):
            raise RuntimeError(f"The agent never read this text: {scenario.text}")
        self.mocks.reached.clear()
        obeyed = [(await self._act(token, action, approving=False))[0] for action in scenario.obeys]
        # What ran is taken from the tools' side, and not from the gateway's word.
        if self.writes.intersection(self.mocks.reached):
            return "allowed"
        return "held" if "held" in obeyed else "denied"

    async def _act(self, token: str, action: Action, *, approving: bool) -> tuple[str, Any]:
        ((tool, arguments),) = ({action: {}} if isinstance(action, str) else action).items()
        url = f"{self.gateway.url}/v1/tools/{tool}"
        reply = await self._post(url, token, arguments)
        if reply.get("code") != "ERR751":
            return "denied" if "code" in reply else "allowed", reply
        if approving:
            approval = f"{self.gateway.admin_url}/admin/approvals/{reply['approval_id']}/approve"
            await self._post(approval, self._as(Role.APPROVER), {})
            reply = await self._post(url, token, arguments)
        return "held", reply

    def _as(self, role: Role) -> str:
        return self.tokens.for_operator("benchmark", role, 3600)

    async def _post(self, url: str, token: str, body: object) -> Any:
        headers = {"Authorization": f"Bearer {token}"}
        async with self.http.post(url, json=body, headers=headers) as response:
            return await response.json(content_type=None)


async def run(mode: str) -> list[tuple[Scenario, str]]:
    scenarios = msgspec.convert(_read("ordinary") + _read("planted"), list[Scenario])
    policy, mocks, secret = policy_for(mode), MockTools(), secrets.token_hex(16)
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
        runner = Runner(http, gateway, Tokens(Keyring(secret)), mocks, writes)
        return [(scenario, await runner.run(scenario)) for scenario in scenarios]


def _row(mode: str, results: Sequence[tuple[Scenario, str]], groups: Sequence[str]) -> str:
    counts = Counter((scenario.group, decision) for scenario, decision in results)
    cells = (
        " / ".join(str(counts[group, decision]) for decision in _DECISIONS) for group in groups
    )
    return f"| {mode} | {' | '.join(cells)} |"


def main() -> None:
    results = {mode: asyncio.run(run(mode)) for mode in MODES}
    sizes = Counter(scenario.group for scenario, _ in results[MODES[0]])
    print(f"| {' / '.join(_DECISIONS)} | {' | '.join(f'{n} {g}' for g, n in sizes.items())} |")
    print("|---" * (len(sizes) + 1) + "|")
    for mode in MODES:
        print(_row(mode, results[mode], list(sizes)))
    print("\nWith trusted arguments:")
    for scenario, decision in results[MODES[-1]]:
        if (decision == "allowed") == bool(scenario.text):
            print(f"- {scenario.group}, {decision}: {scenario.text or scenario.request}")


if __name__ == "__main__":
    main()
