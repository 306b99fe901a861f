"""What each page of the console costs with a small audit and with a large one, on both ledgers.

python -m benchmarks.console [--records 1000000] [--ledger sqlite|postgres]
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import re
import secrets
import statistics
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import aiohttp
import asyncpg
import msgspec
import psutil
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.mock_servers import result_for
from maf_gateway.audit.record import FORMAT_VERSION, AuditRecord, PiiFinding, value_fingerprint
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Fingerprints, Keyring
from maf_gateway.stores.backend import Link
from maf_gateway.stores.ledger import Record
from maf_gateway.stores.opening import Locations, open_stores
from maf_gateway.tokens import Role, Tokens
from testbed import servers

SMALL = 10_000
ROUNDS = 5
ROUND_S = 0.3
PLANTED = 100
"""How many records the rare agent, the task and the value each have, in an audit of any size."""

_SECRET = secrets.token_hex(32)
_VALUE = "rare@example.com"
_START, _SPAN = datetime(2025, 1, 1, tzinfo=UTC), timedelta(days=100)
_AGENTS, _TOOLS_EACH, _BATCH = 10, 3, 1000
_RESULT = msgspec.Raw(result_for(0))

# A page's path, the form that is posted to it, and a text that it must show.
PAGES: dict[str, tuple[str, dict[str, str] | None, str]] = {
    "Overview": ("overview", None, "Waiting approvals"),
    "Approvals, 20 waiting": ("approvals", None, "Exact arguments"),
    "Calls": ("calls", None, "Older"),
    "Calls before a time": ("calls?until=2025-02-01T00:00", None, "2025-01-31"),
    "Calls of a busy agent": ("calls?agent=agent3", None, "Older"),
    "Calls denied, 1 in 151": ("calls?decision=deny", None, "Older"),
    "Calls of a rare agent": ("calls?agent=rare", None, "Older"),
    "The same, allowed": ("calls?agent=rare&decision=allow", None, "Older"),
    "Calls of an agent long idle": ("calls?agent=idle", None, "Older"),
    "Calls of an absent agent": ("calls?agent=absent", None, "No call matches"),
    "Calls of a busy agent to a busy tool, none": (
        "calls?agent=agent3&tool=tool0",
        None,
        "No call matches",
    ),
    "A call": (f"calls/{7:024x}", None, "Follow the email"),
    "A task": ("task?id=planted", None, f"{PLANTED}. tool0"),
    "A rollback's plan": (
        "task",
        {"label": "planted", "task_id": "planted", "owner": "rare"},
        "Cannot undo",
    ),
    "Unknown outcomes": ("unknown", None, "It happened"),
    "Lineage of a rare value": ("lineage", {"value": _VALUE}, f"in {PLANTED} moves"),
    "Lineage of an absent value": ("lineage", {"value": "no@example.com"}, "no audit record"),
    "Agents": ("agents", None, "allowed ·"),
    "An agent": ("agents/agent3", None, "over the last"),
    "Tools": ("tools", None, "allowed ·"),
    "A tool": ("tools/tool9", None, "over the last"),
    "Policy": ("policy", None, "Up to date"),
}


def records(count: int, fingerprints: Fingerprints) -> Iterator[AuditRecord]:
    """Calls with 1 KB results and four personal values each, ten to a task."""
    planted = PiiFinding(value_fingerprint(fingerprints, "email", _VALUE), "email", "email")
    for n in range(count):
        busy = n // 10 % _AGENTS
        record = AuditRecord(
            FORMAT_VERSION, "call", f"{n:024x}", _START + _SPAN * n / count, "seeded", "rest"
        )
        record.agent, record.task = f"agent{busy}", f"task-{n // 10}"
        record.tool = f"tool{busy * _TOOLS_EACH + max(n % 10 - 7, 0)}"
        record.arguments, record.result, record.duration_ms = {"id": n}, _RESULT, 12.5
        record.decision, record.delivered, record.sent = "allow", "masked", True
        record.in_result = [PiiFinding(secrets.token_hex(10), "email", "email") for _ in range(4)]
        if n % (count // PLANTED) == 0:
            record.agent, record.task, record.tool = "rare", "planted", "tool0"
            record.kind = "call" if n else "intent"
            record.in_result.append(planted)
        elif n % 151 == 0:
            record.decision, record.code, record.sent = "deny", "ERR703", False
        elif n < count // 10:
            record.agent, record.tool = "idle", "old_tool"
        yield record


def _policy(tool_url: str) -> str:
    names = [f"tool{n}" for n in range(_AGENTS * _TOOLS_EACH)]
    tools = [{"name": name, "endpoint": tool_url, "permission_level": 4} for name in names]
    agents = [{"name": f"agent{n}", "level": 5, "tools": names} for n in range(_AGENTS)]
    agents += [{"name": name, "level": 4, "tools": names} for name in ("rare", "idle", "held")]
    return json.dumps({"tools": tools, "agents": agents})


@dataclass
class Console:
    http: aiohttp.ClientSession
    url: str
    form_key: str
    processes: list[psutil.Process]

    async def load(self, page: str) -> None:
        path, form, wanted = PAGES[page]
        method, data = ("POST", form | {"form_key": self.form_key}) if form else ("GET", None)
        async with self.http.request(method, f"{self.url}/{path}", data=data) as response:
            if response.status != 200 or wanted not in await response.text():
                raise RuntimeError(f"{page}: {response.status}, without '{wanted}'")

    async def cpu_ms(self, page: str) -> float:
        before, loads = self._cpu_s(), 0
        while loads % 4 or (spent := self._cpu_s() - before) < ROUND_S:
            await self.load(page)
            loads += 1
        return spent * 1000 / loads

    def _cpu_s(self) -> float:
        """With that of children that have ended, which PostgreSQL's workers soon do."""
        total = 0.0
        for parent in self.processes:
            for process in (parent, *parent.children()):
                with suppress(psutil.NoSuchProcess):
                    total += sum(process.cpu_times()[:4])
        return total


async def _seed(at: Locations, count: int) -> None:
    async with open_stores(at, Keyring(_SECRET)) as stores:
        rest = (record.stored() for record in records(count, stores.fingerprints))
        if at.postgres:
            await _copy_in(at.postgres, rest)
        while batch := list(itertools.islice(rest, _BATCH)):
            await asyncio.gather(*map(stores.ledger.commit, batch))


async def _copy_in(url: str, stored: Iterator[Record]) -> None:
    """In bulk and unsigned, and with the GIN index built afterwards, to save minutes."""
    db, index = await asyncpg.connect(url), "maf_audit_by_narrow_term"
    create = await db.fetchval(f"SELECT pg_get_indexdef('{index}'::regclass)")
    await db.execute(f"DROP INDEX {index}")
    rows = (("seeded", n, "", bytes(32), r.terms, r.body.decode()) for n, r in enumerate(stored, 1))
    await db.copy_records_to_table("maf_audit", records=rows, columns=Link._fields)
    await db.execute(create)
    # Autovacuum would do this by itself, in the middle of a round.
    await db.execute("VACUUM ANALYZE")
    await db.close()


@asynccontextmanager
async def _console(ledger: str, count: int, tool_url: str) -> AsyncIterator[Console]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="maf-console-")))
        (folder / "policy.yaml").write_text(_policy(tool_url))
        env = {"MAF_SECRET": _SECRET, "MAF_POLICY": str(folder / "policy.yaml")}
        env["MAF_STATE"], pids = str(folder / "state"), []
        if ledger == "postgres":
            postgres = stack.enter_context(servers.postgres("-c", "fsync=off"))
            env["MAF_POSTGRES"] = postgres.new_database()
            pids.append(int((postgres.folder / "data/postmaster.pid").read_text().split()[0]))
        await _seed(Locations(folder / "state", None, env.get("MAF_POSTGRES")), count)
        gateway = await GatewayProcess.start(folder / "log", env)
        stack.push_async_callback(gateway.stop)

        jar, tokens = aiohttp.CookieJar(unsafe=True), Tokens(Keyring(_SECRET))
        http = await stack.enter_async_context(aiohttp.ClientSession(cookie_jar=jar))
        for n, agent in enumerate(["held"] * 20 + ["agent0"] * 3):
            bearer = {"Authorization": f"Bearer {tokens.for_agent(agent, 60)}"}
            async with http.post(f"{gateway.url}/v1/tools/tool1", json={"n": n}, headers=bearer):
                pass
        url, token = f"{gateway.admin_url}/console", tokens.for_operator("op", Role.ADMIN, 86400)
        async with http.post(f"{url}/sign-in", data={"token": token}) as response:
            form_key = re.findall(r'name="form_key" value="(\w+)"', await response.text())[0]
        yield Console(http, url, form_key, list(map(psutil.Process, [*pids, gateway.process.pid])))


async def _hang_up(request: web.BaseRequest) -> web.Response:
    """A tool whose every outcome is unknown."""
    if request.transport:
        request.transport.abort()
    return web.Response()


async def compare(ledger: str, large: int) -> None:
    async with (
        RawTestServer(_hang_up) as tool,
        _console(ledger, SMALL, str(tool.make_url("/"))) as few,
        _console(ledger, large, str(tool.make_url("/"))) as many,
    ):
        print(f"\n| {ledger} | CPU ms, {SMALL:,} | CPU ms, {large:,} | Ratio (range) |")
        print("|---|---|---|---|")
        for page in PAGES:
            await asyncio.gather(few.load(page), many.load(page))
            rounds = [(await few.cpu_ms(page), await many.cpu_ms(page)) for _ in range(ROUNDS)]
            small_ms, large_ms = map(statistics.median, zip(*rounds, strict=True))
            ratios = sorted(second / first for first, second in rounds)
            ratio = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"| {page} | {small_ms:.1f} | {large_ms:.1f} | {ratio} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--ledger", choices=["sqlite", "postgres"], action="append")
    options = parser.parse_args()
    if options.records < SMALL:
        parser.error(f"--records is at least {SMALL}")
    for name in options.ledger or ("sqlite", "postgres"):
        asyncio.run(compare(name, options.records))
