"""The gateway behind proxy.py, a forward proxy from PyPI."""

import asyncio
import ssl
from contextlib import suppress

import pytest
import trustme

from compat.programs import PYTHON
from testbed.servers import free_port
from tests.support.lab import eventually
from tests.support.mock_tool import MockTool

POLICY = """
outbound_proxy: {url: "http://maf:${file:../password}@127.0.0.1:PORT"}
tools:
  - {name: plain, endpoint: "$TOOL/a%2Fb?c=d", permission_level: 2}
  - {name: secure, endpoint: "SECURE/", permission_level: 2, tls: {ca_file: ../ca.pem}}
agents: [{name: bot, level: 4, tools: [plain, secure]}]
"""


@pytest.fixture
async def proxy(tmp_path):
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(PYTHON, "-m", "proxy", "--hostname", "127.0.0.1", "--port", str(port)),
        *("--basic-auth", "maf:right-password", "--num-acceptors", "1", "--num-workers", "1"),
        env={"HOME": str(tmp_path)},
    )

    async def listens():
        with suppress(OSError):
            (await asyncio.open_connection("127.0.0.1", port))[1].close()
            return True

    async def stop():
        if process.returncode is None:
            process.terminate()
        await process.wait()

    try:
        await eventually(listens)
        yield port, stop
    finally:
        await stop()


async def test_writes_pass_with_the_right_password_and_are_not_sent_without(
    embedded_lab, tool, proxy
):
    (port, stop), folder = proxy, embedded_lab.folder
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "password").write_text("wrong")
    async with MockTool().serving(context) as secure:
        gateway = await embedded_lab.start(
            POLICY.replace("PORT", str(port)).replace("SECURE", secure.url)
        )

        async def write(key):
            names = ("plain", "secure")
            return [await gateway.call(name, {"key": key}, key=key + name) for name in names]

        for reply in await write("first"):
            assert "proxy answered 407" in reply.json["detail"]
        (folder / "password").write_text("right-password")
        assert [reply.code for reply in await write("first") + await write("second")] == ["ok"] * 4
        await stop()
        for reply in await write("third"):
            assert "proxy is down, or did not answer. Nothing was sent" in reply.json["detail"]

    for host in (tool, secure):
        assert [seen.json["key"] for seen in host.seen] == ["first", "second"]
        assert not any("Proxy-Authorization" in seen.headers for seen in host.seen)
    assert tool.seen[0].target == "/a%2Fb?c=d"
