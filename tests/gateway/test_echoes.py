"""No credential of the gateway's comes back, whenever it was in use and however it is spelled."""

import base64
import html
import json
import string
import textwrap
from types import SimpleNamespace
from urllib.parse import quote, quote_plus, unquote_plus

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway.policy.compile.credentials import FixedCredential
from maf_gateway.upstreams.echoes import Echoes, StreamFilter

HOOK_KEY = base64.b64encode(b"planted-key-of-the-webhook").decode()
POLICY = f"""
tools:
  - {{name: use, endpoint: $TOOL/use, permission_level: 1, headers: {{X-Key: "${{file:../key}}"}}}}
  - {{name: fixed, endpoint: $TOOL/use, permission_level: 1, headers: {{X-Key: planted-fixed}}}}
  - name: oauth
    endpoint: $TOOL/use
    permission_level: 1
    oauth: {{token_url: $TOOL/token, client_id: maf, client_secret: planted-client}}
  - {{name: logs, endpoint: $TOOL/logs, permission_level: 1, pii: "off"}}
  - {{name: checked, endpoint: $TOOL/use, permission_level: 1}}
models: [{{name: small, base_url: $TOOL/v1, api_key: planted-model}}]
mcp_servers: [{{name: crm, url: $TOOL/mcp, headers: {{X-Key: planted-mcp}}}}]
webhooks:
  - {{name: signed, url: $TOOL/hook, secret: whsec_{HOOK_KEY}}}
  - {{name: chat, url: $TOOL/planted-slack, format: slack}}
checks:
  - {{name: own, url: $TOOL/check, condition: {{tool: checked}}, headers: {{X-Key: planted-check}}}}
agents: [{{name: bot, level: 5, tools: [use, fixed, oauth, logs, checked], models: [small]}}]
"""


@pytest.fixture
def key(embedded_lab):
    file = embedded_lab.folder / "key"
    file.write_text("planted-key-0")
    return file


@pytest.fixture
async def gateway(embedded_lab, tool, key):
    tool.answers["/use"] = lambda _: web.Response(status=204)
    tool.answers["/token"] = lambda _: {"access_token": f"planted-token-{len(tool.seen)}"}
    return await embedded_lab.start(POLICY)


async def echoed(gateway, tool, answer):
    tool.answers["/logs"] = answer
    reply = await gateway.call("logs")
    assert "planted" not in json.dumps(await gateway.audit())
    return reply.json


async def test_a_key_is_removed_once_it_is_in_its_file(gateway, tool, key):
    key.write_text("planted-key-1")
    await gateway.call("use")
    key.write_text("planted-key-2")
    keys = [f"planted-key-{number}" for number in range(3)]
    assert await echoed(gateway, tool, keys) == ["<SECRET>"] * 3
    key.unlink()
    assert await echoed(gateway, tool, keys) == ["<SECRET>"] * 3


async def test_old_credentials_outlast_a_reload(embedded_lab, gateway, tool, key):
    key.write_text("planted-key-1")
    for name in ("use", "fixed", "oauth"):
        await gateway.call(name)
    key.write_text("planted-key-2")
    await embedded_lab.reload(gateway, POLICY.replace("planted-fixed", "planted-anew"))
    await gateway.call("oauth")
    sent = [s.headers.get("X-Key") or s.headers["Authorization"][7:] for s in tool.at("/use")]
    assert await echoed(gateway, tool, ["planted-key-0", *sent]) == ["<SECRET>"] * 5


async def test_every_section_of_the_policy_has_its_secrets_removed(gateway, tool):
    secrets = [f"planted-{name}" for name in ("client", "model", "mcp", "check")]
    secrets += [HOOK_KEY, f"{tool.url}/planted-slack"]
    assert await echoed(gateway, tool, [*secrets, tool.url]) == ["<SECRET>"] * 6 + [tool.url]
    event = tool.events(b"data: planted-", b"mcp\n\n")
    assert await echoed(gateway, tool, event) == [{"data": "<SECRET>"}]
    tool.answers["/check"] = {"decision": "deny", "reason": f"No {b'planted-mcp'.hex()}."}
    refused = await gateway.call("checked")
    assert (await gateway.record(refused))["checks"]["own"]["reason"] == "No <SECRET>."


async def test_a_form_that_holds_a_key_unescaped(gateway, tool, key):
    key.write_text("planted+key&more=1")
    form = web.Response(text="key=planted+key&more=1&a=b+c")
    form.content_type = "application/x-www-form-urlencoded"
    assert await echoed(gateway, tool, form) == {"key": "<SECRET>", "a": "b c"}


async def test_a_model_that_streams_a_key_in_pieces(gateway, tool):
    pieces = ["It is ", "plant", "ed-", "model", ", plant", "s say."]
    deltas = [{"content": piece} for piece in pieces]
    function = [{"name": "logs", "arguments": '{"key": "planted'}, {"arguments": '-model"}'}]
    deltas += [{"tool_calls": [{"index": 0, "function": part}]} for part in function]
    chunks = [json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas]
    events = (f"data: {chunk}\n\n".encode() for chunk in (*chunks, "[DONE]"))
    tool.answers["/v1/chat/completions"] = tool.events(*events)
    chat = {"model": "small", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    reply = await gateway.post("/v1/chat/completions", chat)
    lines = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")]
    said = "".join(line["choices"][0]["delta"].get("content") or "" for line in lines)
    assert said == "It is <SECRET>, plants say."
    assert "planted" not in reply.text + json.dumps(await gateway.audit())


def filter_of(*values):
    policy = type("Policy", (SimpleNamespace,), {"__hash__": object.__hash__})
    return Echoes().of(policy(credentials=[FixedCredential(value) for value in values]))


SECRETS = st.text(string.ascii_letters + string.digits + '+/=&_-.~>?"é', min_size=12, max_size=90)
PLAIN = st.text(string.ascii_letters + " ", max_size=7)


@st.composite
def spellings(draw):
    """A secret, and a text that holds it."""
    secret = "k" + draw(SECRETS)
    data = (draw(PLAIN) + secret + draw(PLAIN)).encode()
    hexes = [data.hex(), data.hex().upper()]
    digits = [base64.b64encode(data).decode(), base64.urlsafe_b64encode(data).decode(), *hexes]
    text = draw(st.sampled_from([data.decode(), *digits]))
    if text in digits and (width := draw(st.sampled_from([0, 4, 16, 64, 76]))):
        lines = textwrap.wrap(text, width, break_on_hyphens=False)
        text = draw(st.sampled_from(["\n", "\r\n", "\n    "])).join(lines)
    escapes = [str, json.dumps, html.escape, quote_plus, unquote_plus, lambda t: quote(t, safe="")]
    return secret, draw(st.sampled_from(escapes))(text)


@settings(max_examples=300)
@given(spellings())
def test_each_spelling_is_removed_and_nothing_else(spelled):
    secret, text = spelled
    echoes = filter_of(secret, "another-credential")
    cleaned, encoded = echoes.clean({"before": "kept", "text": f"( {text} )"})
    assert json.loads(encoded) == cleaned
    assert (cleaned["before"], cleaned["text"][:2], cleaned["text"][-2:]) == ("kept", "( ", " )")
    assert "<SECRET>" in cleaned["text"]
    assert echoes.is_in(text.encode())
    # A near miss shares the part that every reply is searched for.
    assert filter_of("!!" + secret).clean(text)[0] == text


@given(SECRETS, PLAIN, st.integers(1, 9), st.booleans())
def test_a_stream_loses_its_secret_wherever_it_is_cut(secret, around, size, whole):
    secret = f"#{secret}#"
    text = around + (secret if whole else secret[:-1]) + around
    stream = StreamFilter(filter_of(secret))
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    sent = "".join(map(stream.feed, pieces)) + stream.rest()
    assert sent in [f"{around}{secret[:n]}<SECRET>{around}" if whole else text for n in range(4)]
