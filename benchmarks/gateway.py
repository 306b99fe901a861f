"""The gateway's CPU per call beside a bare aiohttp proxy's, in interleaved rounds of one run.

python -m benchmarks.gateway [--rounds N] [--calls N] [--only NAME,...]
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import load
from benchmarks.parties import VALUES_A_RESULT
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Tokens
from testbed import servers

CONNECTIONS = 200
CALLS_A_TASK = 10
CALLS_FOR_LATENCY = 300

_ARGUMENTS = b'{"shop":"north","date_range":"2026-03-20"}'
_MCP_HEADERS = {
    "MCP-Protocol-Version": "2026-07-28",
    "Mcp-Method": "tools/call",
    "Mcp-Name": "query_orders",
}
_MCP_CALL = (
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"query_orders","_meta":{'
    b'"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    b'"io.modelcontextprotocol/clientCapabilities":{}},"arguments":%s}}' % _ARGUMENTS
)
_SECRET = secrets.token_hex(32)
_numbers = itertools.count()


@dataclass(frozen=True)
class Setup:
    name: str
    title: str
    tool: str = "query_orders"
    in_task: bool = True
    keyed: bool = False
    ner: bool = False
    shared: bool = False
    door: str = "rest"


BARE = (Setup("bare", "bare aiohttp proxy"), Setup("bare-uvloop", "the same on uvloop"))
SETUPS = (
    Setup("read", "read, no task", in_task=False),
    Setup("task", "read in a task"),
    Setup("mcp", "the same through /mcp", door="mcp"),
    Setup("proxy", "the same through /proxy", door="proxy"),
    Setup("write", "keyed write in a task", tool="save_report", keyed=True),
    Setup("shared", "read in a task, Redis and PostgreSQL", shared=True),
    Setup(
        "shared-write", "keyed write, Redis and PostgreSQL", "save_report", keyed=True, shared=True
    ),
    Setup("ner", "read in a task, NER on", ner=True),
)


@dataclass
class Subject:
    setup: Setup
    url: str
    process: psutil.Process
    ready_s: float
    cpu_us: list[float] = field(default_factory=list)
    latency_ms: list[float] = field(default_factory=list)
    resident_mb: float = 0
    errors: int = 0

    async def run(self, calls: int, connections: int) -> load.Tally:
        tally = await load.send_all(self.url, self._requests(calls), connections, self._is_right)
        self.errors += tally.errors
        return tally

    async def measure(self, calls: int) -> None:
        before = sum(self.process.cpu_times()[:2])
        await self.run(calls, CONNECTIONS)
        self.cpu_us.append((sum(self.process.cpu_times()[:2]) - before) / calls * 1e6)
        self.resident_mb = max(self.resident_mb, self.process.memory_info().rss / 1e6)
        alone = await self.run(CALLS_FOR_LATENCY, 1)
        self.latency_ms.append(statistics.median(alone.latencies) * 1000)

    def _requests(self, calls: int) -> Iterator[bytes]:
        headers = {"Authorization": f"Bearer {Tokens(Keyring(_SECRET)).for_agent('analyst', 3600)}"}
        path, body = f"/v1/tools/{self.setup.tool}", _ARGUMENTS
        if self.setup.door == "mcp":
            path, body, headers = "/mcp", _MCP_CALL, headers | _MCP_HEADERS
        elif self.setup.door == "proxy":
            path, body = "/proxy/shop/shops/north/orders", b'{"date_range":"2026-03-20"}'
        for number in itertools.islice(_numbers, calls):
            if self.setup.in_task:
                headers["MAF-Task-Id"] = f"task-{number // CALLS_A_TASK}"
            if self.setup.keyed:
                headers["Idempotency-Key"] = f"key-{number}"
            yield load.post(path, headers, body)

    def _is_right(self, body: bytes) -> bool:
        # MCP carries a result twice: as text, and as structured content.
        copies = 0 if self.setup in BARE else 2 if self.setup.door == "mcp" else 1
        return body.count(b'"<') == copies * VALUES_A_RESULT


async def start_party(stack: AsyncExitStack, *arguments: str) -> tuple[str, psutil.Process]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "benchmarks.parties", *arguments, stdin=pipe, stdout=pipe
    )
    stack.push_async_callback(process.wait)
    stack.callback(process.kill)
    assert process.stdout
    return (await process.stdout.readline()).decode().strip(), psutil.Process(process.pid)


def write_policy(folder: Path, setup: Setup) -> Path:
    text = Path(__file__).with_name("policy.yaml").read_text()
    if setup.ner:
        text += "pii: {ner: {en: en_core_web_sm, zh: zh_core_web_sm}}\n"
    (folder / "policy.yaml").write_text(text)
    return folder / "policy.yaml"


async def start_gateway(stack: AsyncExitStack, setup: Setup, tool_url: str) -> Subject:
    # Beside the project, since a temporary folder may be in memory, where a sync costs nothing.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir=".")))
    env = {
        "MAF_POLICY": str(write_policy(folder, setup)),
        "MAF_STATE": str(folder / "state"),
        "MAF_SECRET": _SECRET,
        "TOOL_URL": tool_url,
        "TOOL_TOKEN": secrets.token_hex(16),
    }
    if setup.shared:
        env["MAF_REDIS"] = stack.enter_context(servers.redis()).url
        env["MAF_POSTGRES"] = stack.enter_context(servers.postgres(within=folder)).new_database()
    started = time.perf_counter()
    gateway = await GatewayProcess.start(folder / "log", env)
    stack.push_async_callback(gateway.stop)
    ready_s = time.perf_counter() - started
    return Subject(setup, gateway.url, psutil.Process(gateway.process.pid), ready_s)


def report(bare: Subject, subjects: list[Subject]) -> None:
    print("| Setup | CPU µs a call | × bare (range) | Latency × bare | MB | Ready, s | Errors |")
    print("|---|---|---|---|---|---|---|")
    for subject in subjects:
        cpu = [a / b for a, b in zip(subject.cpu_us, bare.cpu_us, strict=True)]
        latency = [a / b for a, b in zip(subject.latency_ms, bare.latency_ms, strict=True)]
        print(
            f"| {subject.setup.title} | {statistics.median(subject.cpu_us):.0f} "
            f"| {statistics.median(cpu):.2f} ({min(cpu):.2f} to {max(cpu):.2f}) "
            f"| {statistics.median(latency):.1f} | {subject.resident_mb:.0f} "
            f"| {subject.ready_s:.1f} | {subject.errors} |"
        )


async def compare(setups: list[Setup], rounds: int, calls: int) -> int:
    async with AsyncExitStack() as stack:
        tool_url, _ = await start_party(stack, "tool")
        subjects = []
        for setup in BARE:
            started = time.perf_counter()
            url, process = await start_party(stack, setup.name, tool_url)
            subjects.append(Subject(setup, url, process, time.perf_counter() - started))
        subjects += [await start_gateway(stack, setup, tool_url) for setup in setups]
        for subject in subjects:
            await subject.run(1000, CONNECTIONS)
        for _ in range(rounds):
            for subject in subjects:
                await subject.measure(calls)
        report(subjects[0], subjects)
        return sum(subject.errors for subject in subjects)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=5000, help="for each setup, in each round")
    parser.add_argument("--only", default=",".join(setup.name for setup in SETUPS))
    options = parser.parse_args()
    setups = [setup for setup in SETUPS if setup.name in options.only.split(",")]
    sys.exit(bool(asyncio.run(compare(setups, options.rounds, options.calls))))


if __name__ == "__main__":
    main()
