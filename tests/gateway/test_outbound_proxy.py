"""The outbound proxy, through a proxy on loopback."""

import asyncio
import base64
import socket
import ssl
from contextlib import asynccontextmanager

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from maf_gateway.doctor import diagnose
from maf_gateway.outbound.no_proxy import parse_exemptions
from maf_gateway.outbound.proxy import Proxy, parse_address
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.upstreams.sandbox.egress import Egress
from tests.support.forward_proxy import ForwardProxy
from tests.support.lab import eventually
from tests.support.mock_tool import MockTool

PASSWORD = "planted p@ss/w#rd:é"
TOKEN = base64.b64encode(f"maf:{PASSWORD}".encode()).decode()
KEY = "whsec_" + base64.b64encode(b"a key that the tests plant").decode()
TOOLS = """
outbound_proxy: {url: "PROXY", except: "EXCEPT"}
tools:
  - {name: plain, endpoint: $TOOL/plain, permission_level: 2}
  - {name: secure, endpoint: "SECURE/in", permission_level: 2, tls: {ca_file: ../ca.pem}}
  - {name: untrusted, endpoint: "SECURE/in", permission_level: 2}
agents: [{name: bot, level: 4, tools: [plain, secure, untrusted]}]
"""


@pytest.fixture
async def proxy(monkeypatch):
    monkeypatch.setenv("PROXY_PASSWORD", PASSWORD)
    async with ForwardProxy().serving() as served:
        served.url = f"http://maf:${{env:PROXY_PASSWORD}}@{served.address}"
        yield served


@pytest.fixture
async def secure(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with MockTool().serving(context) as served:
        served.context = context
        yield served


def policy(url, secure, exempt=""):
    return TOOLS.replace("PROXY", url).replace("SECURE", secure.url).replace("EXCEPT", exempt)


async def test_every_kind_of_request_goes_through_it(embedded_lab, tool, proxy, monkeypatch):
    tool.answers |= {
        "/token": {"access_token": "planted-token"},
        "/check": {"decision": "allow"},
        "/corp/.well-known/openid-configuration": {
            "issuer": f"{tool.url}/corp",
            "jwks_uri": f"{tool.url}/keys",
        },
    }
    async with ForwardProxy().serving() as ignored:
        monkeypatch.setenv("http_proxy", f"http://{ignored.address}")
        monkeypatch.setenv("no_proxy", "")
        gateway = await embedded_lab.start(
            f"""
            outbound_proxy: {{url: "{proxy.url}"}}
            tools:
              - name: look
                endpoint: $TOOL/look
                permission_level: 1
                oauth: {{token_url: $TOOL/token, client_id: maf, client_secret: planted-secret}}
              - {{name: remote, permission_level: 1, mcp: {{server: crm, tool: a, pin: b}}}}
            mcp_servers: [{{name: crm, url: $TOOL/mcp}}]
            models: [{{name: chat, base_url: $TOOL/v1}}]
            checks: [{{name: dlp, url: $TOOL/check}}]
            webhooks: [{{name: siem, url: $TOOL/siem, secret: {KEY}}}]
            identity: [{{issuer: $TOOL/corp, audience: a, map: {{claims: {{a: b}}, agent: bot}}}}]
            agents: [{{name: bot, level: 4, tools: [look, remote], models: [chat]}}]
            """,
            otlp=tool.url,
        )
        assert await gateway.codes(1, "look") + await gateway.codes(1, "no") == ["ok", "ERR711"]
        await gateway.post(
            "/v1/chat/completions",
            {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]},
        )
        await eventually(lambda: tool.at("/siem") and tool.at("/keys") and tool.at("/mcp"))
        await gateway.stop()
    assert {seen.path for seen in tool.seen} == {
        *("/look", "/token", "/mcp", "/v1/chat/completions", "/check", "/siem", "/v1/traces"),
        *("/corp/.well-known/openid-configuration", "/keys"),
    }
    assert {f"{seen.method} {tool.url}{seen.path}" for seen in tool.seen} <= set(proxy.seen)
    assert (set(proxy.authorizations), ignored.seen) == ({f"Basic {TOKEN}"}, [])


async def test_a_tunnel_keeps_tls_and_the_password_stays_out_of_everything(
    embedded_lab, tool, proxy, secure, caplog
):
    gateway = await embedded_lab.start(policy(proxy.url, secure))
    secure.answers["/in"] = {"said": f"{PASSWORD} and {TOKEN}"}
    assert (await gateway.call("secure")).json == {"said": "<SECRET> and <SECRET>"}
    assert proxy.seen == [f"CONNECT localhost:{secure.port}"]
    assert proxy.authorizations == [f"Basic {TOKEN}"]
    assert "Proxy-Authorization" not in secure.seen[0].headers
    refused = await gateway.call("untrusted")
    assert (refused.code, len(secure.seen)) == ("ERR762", 1)
    assert "TLS failed" in refused.json["detail"]
    assert "p@ss" not in caplog.text + str(await gateway.audit())

    await embedded_lab.reload(gateway, policy(proxy.url, secure, f"a.test, LOCALHOST:{tool.port}"))
    proxy.seen.clear()
    assert (await gateway.call("plain")).code == "ok"
    assert (proxy.seen, "Proxy-Authorization" in tool.seen[0].headers) == ([], False)


async def test_a_write_is_repeated_only_where_the_proxy_cannot_have_passed_it_on(
    embedded_lab, tool, proxy, secure
):
    text = policy(proxy.url, secure).replace("level: 2", "level: 2, circuit: {failures: 99}")
    gateway = await embedded_lab.start(text)

    async def not_sent(name, cause):
        reply = await gateway.call(name, key=name)
        assert (reply.code, reply.replayed) == ("ERR762", False)
        assert cause in reply.json["detail"]
        assert not (await gateway.record(reply)).get("sent")

    for status in (407, 403, 502, 504):
        proxy.refuse(status)
        await not_sent("secure", f"proxy answered {status}")
    for proxy.answer in (b"", b"not HTTP\r\n\r\n"):
        await not_sent("secure", "did not answer")
    proxy.refuse(407)
    await not_sent("plain", "check the user and password")
    for status in (502, 504):
        proxy.refuse(status)
        proxy.seen.clear()
        replies = [await gateway.call("plain", key=f"key-{status}") for _ in range(2)]
        assert [reply.json["tool_status"] for reply in replies] == [status] * 2
        assert len(proxy.seen) == 1
    proxy.answer = b""
    assert (await gateway.call("plain", key="dropped")).code == "ERR734"

    proxy.answer = None
    assert (await gateway.call("secure", key="secure")).code == "ok"
    proxy.server.close()
    await not_sent("plain", "is down")
    assert (len(secure.seen), tool.seen) == (1, [])


async def test_a_proxy_may_speak_tls_and_its_password_may_rotate(embedded_lab, secure):
    (file := embedded_lab.folder / "password").write_text("first-password\n")
    async with ForwardProxy().serving(secure.context) as proxy:
        url = f"https://maf:${{file:../password}}@{proxy.address}"
        gateway = await embedded_lab.start(policy(url, secure))
        assert (await gateway.call("secure", {"n": 1})).code == "ok"
        file.write_text("second-password")
        secure.answers["/in"] = ["first-password", "second-password"]
        assert (await gateway.call("secure", {"n": 2})).json == ["<SECRET>"] * 2
        file.unlink()
        assert "Nothing was sent" in (await gateway.call("secure", {"n": 3})).json["detail"]
    sent = [base64.b64decode(header.split()[1]) for header in proxy.authorizations]
    assert sent == [b"maf:first-password", b"maf:second-password"]


async def test_doctor_tries_a_tunnel_to_each_host(embedded_lab, proxy, secure):
    embedded_lab.write(policy(proxy.url, secure))

    async def findings():
        found = await diagnose(embedded_lab.policy, embedded_lab.stores)
        return [f"{verdict} {text}" for verdict, part, text in found if part == "proxy"]

    assert (await findings())[1:] == [f"ok It opens a tunnel to {secure.url}."]
    proxy.refuse(407)
    assert (await findings())[1].startswith(f"FAIL No tunnel to {secure.url}: the outbound proxy")
    proxy.server.close()
    assert (await findings())[0].startswith(f"FAIL http://{proxy.address}: ")
    assert secure.seen == []


@asynccontextmanager
async def sandbox_egress(proxy, port):
    address = parse_address(f"maf:{PASSWORD}@{proxy.address}")
    egress = Egress("fetch", frozenset({("localhost", port)}), Proxy(lambda: address, []))
    listener = socket.create_server(("127.0.0.1", 0))

    async def send(text):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(text.encode())
        reply = await reader.read()
        writer.close()
        return reply.decode()

    async with egress.serving(listener):
        yield egress, send


async def test_a_sandbox_reaches_its_own_hosts_through_it_and_no_others(tool, proxy):
    host = f"localhost:{tool.port}"
    post = f"POST {tool.url}/a HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi"
    async with sandbox_egress(proxy, tool.port) as (egress, send):
        proxy.refuse(407)
        for request in (post, f"CONNECT {host} HTTP/1.1\r\n\r\n"):
            assert "502 Nothing was sent: the outbound proxy answered 407" in await send(request)
        proxy.answer, proxy.seen = None, []
        assert "403" in await send("CONNECT localhost:1 HTTP/1.1\r\n\r\n")
        for field in ("Transfer-Encoding: chunked", "Max-Forwards: 0", "A: b\nContent-Length: 9"):
            assert "400" in await send(f"POST {tool.url}/ HTTP/1.1\r\n{field}\r\n\r\n")
        assert "400" in await send(f"TRACE {tool.url}/ HTTP/1.1\r\n\r\n")
        assert (proxy.seen, list(egress.reached)) == ([], [])

        assert '{"number": 1}' in await send(f"{post}GET {tool.url}/next HTTP/1.1\r\n\r\n")
        inner = "GET /b HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"
        assert '{"number": 2}' in await send(f"CONNECT {host} HTTP/1.1\r\n\r\n{inner}")
    assert [(seen.path, seen.body) for seen in tool.seen] == [("/a", b"hi"), ("/b", b"")]
    assert proxy.seen == [f"POST {tool.url}/a", f"CONNECT {host}"]
    assert (set(proxy.authorizations), list(egress.reached)) == ({f"Basic {TOKEN}"}, [host])


def is_direct(exempt, host, at="proxy.test:3128"):
    proxy = Proxy(lambda: parse_address(at), parse_exemptions(exempt))
    return proxy.address_for(URL(f"https://{host}/")) is None


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("Corp.Test", "corp.test a.b.CORP.test corp.test.", "notcorp.test corp.test.a"),
        (".corp.test.", "corp.test a.corp.test", "notcorp.test"),
        ("*.corp.test", "a.corp.test", "corp.test"),
        ("a.test:443 ,, b.test:8443;c_d", "a.test b.test:8443 c_d", "a.test:8443 b.test"),
        ("10.1.2.3/8, 192.0.2.1", "10.9.9.9 192.0.2.1 [::ffff:10.0.0.1]", "11.0.0.1 10.0.0.1.test"),
        ("FD00::/8 [2001:db8::1]:8443 2001:db8::2", "[fd00::1] [2001:db8::2]", "[2001:db8::1]"),
        ("bücher.test", "xn--bcher-kva.test BÜCHER.test", "bucher.test"),
        ("*", "a.test 192.0.2.1", ""),
        ("", "localhost a.localhost 127.0.0.2 [::1]", "localhost.test"),
    ],
)
def test_except_reads_as_no_proxy_does(exempt, direct, proxied):
    hosts = f"{direct} {proxied}".split()
    assert [host for host in hosts if is_direct(exempt, host)] == direct.split()


@given(st.text("a1.*:/[]@%, é-", max_size=14))
def test_any_text_is_understood_or_refused(text):
    for parse in (parse_exemptions, parse_address):
        try:
            parse(text)
        except ValueError as error:
            assert str(error).startswith(("write ", "a port ", "the proxy's "))  # noqa: PT017


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ("{url: 'socks5://maf:planted@a.test'}", "write http://HOST:PORT"),
        ("{url: 'http://maf:planted@a.test:99999'}", "host or port is not valid"),
        ("{url: a.test, except: [b.test, '10.*']}", "such as 10.0.0.0/8"),
        ("{url: a.test, exept: b.test}", "did you mean 'except'"),
        ("{url: '${env:NOT_SET_PROXY}'}", "set the environment variable NOT_SET_PROXY"),
    ],
)
def test_a_mistake_is_an_error_at_load(tmp_path, section, error):
    (file := tmp_path / "a.yaml").write_text(
        f"agents: [{{name: a, level: 1}}]\noutbound_proxy: {section}"
    )
    with pytest.raises(PolicyError, match=f"a.yaml:2: .*{error}") as caught:
        load_policy(file)
    assert "planted" not in str(caught.value)
    if "env:" in section:
        assert load_policy(file, resolve=False).outbound_proxy
