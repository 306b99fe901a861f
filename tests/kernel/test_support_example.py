"""Runs examples/support as its own process, with only the provider's address replaced."""

import asyncio
import re
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from tests.support.mock_model import completion

EXAMPLE = Path(__file__).parents[2] / "examples/support"
ADDRESS = "ana.lindqvist@example.org"


def model(seen):
    first, last = (seen.json["messages"][at] for at in (0, -1))
    if first["content"].startswith("You keep a list"):
        fact = '"The user wants to be called Captain."' if "Call me" in last["content"] else ""
        return completion(seen, f'{{"add": [{fact}]}}')
    if last["role"] == "tool":
        address = re.search(r"<EMAIL_\w+>", last["content"])
        return completion(seen, f"It is {address[0]}." if address else "It is refunded.")
    if last["content"].endswith("address?"):
        return completion(seen, calls=[("my_account", {})])
    if last["content"].endswith("A-17"):
        return completion(seen, calls=[("refund", {"order": "A-17"})])
    return completion(seen, "Hello, Captain." if "Captain" in last["content"] else "Hello.")


@asynccontextmanager
async def assistant(user, session):
    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, EXAMPLE / "assistant.py", user, session)
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)

    async def say(line=None):
        if line:
            process.stdin.write(f"{line}\n".encode())
        return (await asyncio.wait_for(process.stdout.readline(), 60)).decode().strip()

    try:
        yield say
    finally:
        process.kill()
        await process.wait()


async def test_the_support_assistant(embedded_lab, tool, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-providers-key")
    policy = (EXAMPLE / "policy.yaml").read_text().replace("https://api.openai.com", "$TOOL")
    gateway = await embedded_lab.start(policy)
    monkeypatch.setenv("MAF_GATEWAY_URL", gateway.url)
    monkeypatch.setenv("MAF_TOKEN", gateway.operator("orchestrator"))
    tool.answers["/v1/chat/completions"] = model

    async with assistant("ana", "monday") as say:
        await say("Call me Captain.")
        assert await say("What is my address?") == f"It is {ADDRESS}."
        assert "waits for a person" in await say("Refund A-17")
    (approval,) = await gateway.pending()
    await gateway.admin("POST", f"/admin/approvals/{approval['id']}/approve")
    async with assistant("ana", "monday") as say:
        assert [await say(), await say()] == ["[refunded A-17]", "It is refunded."]
    async with assistant("ana", "friday") as say, assistant("li", "friday") as as_li:
        assert [await say("Hi"), await as_li("Hi")] == ["Hello, Captain.", "Hello."]

    assert (tool.seen[0].json["stream"], any(ADDRESS.encode() in s.body for s in tool.seen)) == (
        True,
        False,
    )
    assert (
        len(
            [r for r in await gateway.audit(tool="refund", kind="call") if r["decision"] == "allow"]
        )
        == 1
    )
