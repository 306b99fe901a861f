import asyncio
import sys

import pytest

from tests.support.mock_model import completion

POLICY = """
tools:
  - name: query_orders
    description: Count orders.
    endpoint: $TOOL/orders
    permission_level: 3
    input_schema: {day: optional_string, n: optional_integer}
  - {name: note, endpoint: $TOOL/note, permission_level: 2, timeout_ms: 20000}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
  - {name: rated, endpoint: $TOOL/rated, permission_level: 1, rate_limit: {calls_per_second: 1}}
  - {name: book, endpoint: $TOOL/book, permission_level: 4, rollback: {tool: pay}}
models:
  - {name: gpt-4o, base_url: $TOOL/v1}
agents:
  - {name: bot, level: 2, tools: [query_orders, note, pay, rated], models: gpt-4o}
  - {name: boss, level: 4, tools: [query_orders], models: gpt-4o}
  - {name: free, level: 5, tools: [book]}
  - {name: a, level: 2}
  - {name: b, level: 2}
  - {name: c, level: 2}
"""


@pytest.fixture
def policy():
    return POLICY


@pytest.fixture
async def gateway(embedded_lab, tool, monkeypatch, policy):
    started = await embedded_lab.start(policy)
    tool.answers["/orders"] = {"count": 42}
    monkeypatch.setenv("MAF_GATEWAY_URL", started.url)
    monkeypatch.setenv("MAF_TOKEN", started.token("bot"))
    return started


@pytest.fixture
def team(gateway, monkeypatch):
    monkeypatch.setenv("MAF_TOKEN", gateway.operator("orchestrator"))
    return gateway


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, _no_settings_of_the_user):
    monkeypatch.setenv("MAF_STATE", str(tmp_path / "kernel-state"))


@pytest.fixture(params=["sqlite", "redis"])
def state_store(request, monkeypatch, tmp_path):
    if request.param == "redis":
        monkeypatch.setenv("MAF_STATE_STORE", request.getfixturevalue("redis").url)
        monkeypatch.setenv("MAF_KERNEL_SECRET", f"a secret for {tmp_path}")


@pytest.fixture
def provider(tool):
    """Scripts the provider behind the gateway: each step is text, or a list of calls."""

    def script(*steps):
        def answer(seen):
            step = steps[sum(m["role"] == "assistant" for m in seen.json["messages"])]
            return completion(seen, step) if isinstance(step, str) else completion(seen, calls=step)

        tool.answers["/v1/chat/completions"] = answer

    return script


@pytest.fixture
async def maf():
    """Starts the command. `await maf.run(...)` gives its status and what it printed."""
    started = []

    class Command:
        async def start(self, *arguments):
            pipe, both = asyncio.subprocess.PIPE, asyncio.subprocess.STDOUT
            command = (sys.executable, "-m", "maf", *map(str, arguments))
            started.append(
                await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=both)
            )
            return started[-1]

        async def run(self, *arguments, stdin=b""):
            process = await self.start(*arguments)
            output, _ = await process.communicate(stdin)
            return process.returncode, output.decode()

    yield Command()
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.wait()
