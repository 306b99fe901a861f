"""Clients that retry as real ones do, on any replica, and sometimes twice at once."""

from __future__ import annotations

import asyncio
import random
import secrets
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from maf_gateway.tokens import Role, Tokens
from testbed.chaos.bank import Bank
from testbed.chaos.deployment import Deployment

WRITES_A_TASK = 10

_PATIENCE_S = 120
_ATTEMPT_S = 1.5
_TOKEN_S = 86400
_MOST_RESUMES = 300
_TWICE_AT_ONCE = 0.1
_NEEDS_APPROVAL = 0.1
_RUN_BY_GATEWAY = 0.1
_NEVER_REPEATED = 0.5
_REJECTED = 0.3
_ROLLED_BACK = 0.2


@dataclass
class Clients:
    deployment: Deployment
    http: aiohttp.ClientSession
    tokens: Tokens
    rng: random.Random
    bank: Bank
    acknowledged: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The tool and number of each call that was answered with 200, by call id."""
    approved: set[int] = field(default_factory=set)
    runs: dict[int, str] = field(default_factory=dict)
    """The approval of each write that the gateway is to make itself."""
    rolled_back: set[int] = field(default_factory=set)
    outcomes: Counter[str] = field(default_factory=Counter)
    writes: int = 0

    def __post_init__(self) -> None:
        self._agent_token = self.tokens.for_agent("bot", _TOKEN_S)
        self._operator_token = self.tokens.for_operator("operator", Role.ADMIN, _TOKEN_S)

    async def work_on(self, task: int) -> None:
        numbers = range(task * WRITES_A_TASK, (task + 1) * WRITES_A_TASK)
        # One a task: after another call of that tool, a late copy would count as a new write.
        keyless = self.rng.choice(numbers)
        for number in numbers:
            shares = _NEEDS_APPROVAL, _RUN_BY_GATEWAY, 1 - _NEEDS_APPROVAL - _RUN_BY_GATEWAY
            (write,) = self.rng.choices((self._wire, self._transfer, self._pay), shares)
            reply = await (self._tip if number == keyless else write)(number)
            self.writes += 1
            self.outcomes[reply.get("code", "ok")] += 1
        if self.rng.random() < _ROLLED_BACK:
            await self._roll_back(task)
            self.rolled_back.update(numbers)
            self.outcomes["rollbacks"] += 1

    async def run_outcomes(self) -> dict[int, str]:
        """How the gateway says that each run ended. One that never does is left as `queued`."""
        outcomes = dict.fromkeys(self.runs, "queued")
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                for number, approval in self.runs.items():
                    while outcomes[number] == "queued":
                        shown = await self._operate(f"/admin/approvals/{approval}", None)
                        outcomes[number] = shown.get("run", {}).get("outcome") or "queued"
                        await asyncio.sleep(0.1 if outcomes[number] == "queued" else 0)
        return outcomes

    async def _pay(self, number: int, tool: str = "pay") -> dict[str, Any]:
        copies = 1 + (self.rng.random() < _TWICE_AT_ONCE)
        replies = await asyncio.gather(*(self._call(tool, number) for _ in range(copies)))
        return await self._call(tool, number) if replies[0].get("code") == "ERR734" else replies[0]

    async def _tip(self, number: int) -> dict[str, Any]:
        """It has no key, so every repeat is a blind retry."""
        self.outcomes["keyless"] += 1
        return await self._pay(number, "tip")

    async def _wire(self, number: int) -> dict[str, Any]:
        """Each presentation has a key of its own, so nothing but the approval keeps it to one."""
        approval = (await self._call("wire", number))["approval_id"]
        if self.rng.random() < _REJECTED:
            await self._operate(f"/admin/approvals/{approval}/reject", {})
            return await self._call("wire", number)
        self.approved.add(number)
        self.outcomes["approved"] += 1
        token = (await self._operate(f"/admin/approvals/{approval}/approve", {})).get("token")
        if token is None:  # The reply that carried it was lost.
            return await self._call("wire", number)
        keys = [{"Approval-Token": token, "Idempotency-Key": secrets.token_hex()} for _ in range(3)]
        replies = await asyncio.gather(*(self._call("wire", number, headers) for headers in keys))
        return min(replies, key=lambda reply: reply.get("code", ""))

    async def _transfer(self, number: int) -> dict[str, Any]:
        """The gateway makes it. Some clients never ask again, and the others do in every way."""
        held = await self._call("transfer", number, keyed=self.rng.choice((True, False)))
        approval = self.runs[number] = held["approval_id"]
        self.approved.add(number)
        await self._operate(f"/admin/approvals/{approval}/approve", {})
        if self.rng.random() < _NEVER_REPEATED:
            return {"code": "never_repeated"}
        replies = await asyncio.gather(
            self._call("transfer", number),
            self._call("transfer", number, {"Idempotency-Key": secrets.token_hex()}),
            self._call("transfer", number, keyed=False),
        )
        return replies[0]

    async def _roll_back(self, task: int) -> None:
        for _ in range(_MOST_RESUMES):
            report = await self._operate(f"/admin/tasks/task-{task}/rollback", {})
            if report.get("status") != "stopped":
                return
            step = next(step for step in report["steps"] if step["status"] == "failed")
            if step["reason"].startswith("ERR734"):
                await self._resolve(step["reason"].split()[-1])
            elif "resolve it" in step["reason"]:
                await self._resolve(step["call_id"])
            await asyncio.sleep(self.rng.random() * 0.2)
        raise RuntimeError(f"The rollback does not get to its end: {step}")

    async def _resolve(self, call_id: str) -> None:
        """As an operator would, after a look in the bank's own records."""
        await asyncio.sleep(0.2)
        # A gateway that is still on a replaced primary does not have it. The rollback asks again.
        if not (
            records := (await self._operate(f"/admin/audit?call_id={call_id}", None))["records"]
        ):
            return
        record = records[0]
        happened = (record["tool"], record["arguments"]["n"]) in self.bank.effects
        outcome = "happened" if happened else "did_not_happen"
        await self._operate(f"/admin/calls/{call_id}/resolve", {"outcome": outcome})

    async def _operate(self, path: str, body: Any) -> dict[str, Any]:
        return (await self._send(path, self._operator_token, body, {}))[0]

    async def _call(
        self, tool: str, number: int, more: dict[str, str] | None = None, *, keyed: bool = True
    ) -> dict[str, Any]:
        headers = {"MAF-Task-Id": f"task-{number // WRITES_A_TASK}"}
        if keyed and tool != "tip":
            headers["Idempotency-Key"] = f"key-{number}"
        token, path = self._agent_token, f"/v1/tools/{tool}"
        reply, call_id = await self._send(path, token, {"n": number}, headers | (more or {}))
        if "code" not in reply:
            self.acknowledged[call_id] = (tool, number)
        return reply

    async def _send(
        self, path: str, token: str, body: Any, headers: dict[str, str]
    ) -> tuple[dict[str, Any], str]:
        headers = headers | {"Authorization": f"Bearer {token}"}
        method = "GET" if body is None else "POST"
        # An abandoned attempt may still run later. One for an approval would be left pending.
        timeout = aiohttp.ClientTimeout(_ATTEMPT_S if path.endswith(("/pay", "/tip")) else None)
        async with asyncio.timeout(_PATIENCE_S):
            while True:
                gateway = self.rng.choice(self.deployment.gateways)
                url = (gateway.admin_url if path.startswith("/admin") else gateway.url) + path
                try:
                    async with self.http.request(
                        method, url, json=body, headers=headers, timeout=timeout
                    ) as response:
                        reply = await response.json()
                    if reply.get("disposition") != "retry":
                        return reply, response.headers.get("MAF-Call-Id", "")
                except (aiohttp.ClientError, TimeoutError):
                    pass
                self.outcomes["retries"] += 1
                await asyncio.sleep(self.rng.random() * 0.2)
