"""The settings that a pod needs of the gateway and the kernel."""

import pytest

from maf import Agent, ToolRequest
from maf.errors import ConfigError
from maf.testing import ScriptedModel

POLICY = """
tools: [{name: read, endpoint: $TOOL/read, permission_level: 1}]
agents: [{name: bot, level: 1, tools: [read]}]
"""


@pytest.mark.parametrize(("written", "opens"), [("scraper\n", ["scraper"]), ("", [])])
async def test_a_metrics_token_keeps_out_all_others_even_if_empty(embedded_lab, written, opens):
    gateway = await embedded_lab.spawn(POLICY, MAF_METRICS_TOKEN=written)
    tokens = [None, " ", "scrape", "scräper", "scraper", gateway.token("bot")]
    replies = [await gateway.send("GET", f"{gateway.admin_url}/metrics", t) for t in tokens]
    assert [
        token for token, reply in zip(tokens, replies, strict=True) if reply.code != "ERR701"
    ] == opens


async def test_the_token_file_is_read_for_each_run(embedded_lab, tool, tmp_path, monkeypatch):
    gateway = await embedded_lab.start(POLICY)
    monkeypatch.setenv("MAF_STATE", str(tmp_path / "kernel"))
    monkeypatch.setenv("MAF_TOKEN_FILE", str(file := tmp_path / "token"))
    model = ScriptedModel(ToolRequest("read", {}), "Done")
    async with Agent(name="bot", model=model, gateway_url=gateway.url) as agent:
        with pytest.raises(ConfigError, match="Cannot read MAF_TOKEN_FILE"):
            await agent.run("Go")
        file.write_text(gateway.tokens.for_agent("bot", -1))
        assert (await agent.run("Go")).error.code == "ERR701"
        file.write_text(f"\ufeff{gateway.token('bot')}\r\n")
        assert ((await agent.run("Go")).summary, len(tool.seen)) == ("Done", 1)
