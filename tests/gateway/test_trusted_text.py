"""Links, addresses and accounts in free text need a source, and so do the ways to give one."""

import json

import pytest

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.risks import risks
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export
from maf_gateway.policy.tooling.source_map import SourceMap
from tests.gateway.test_trusted_arguments import ANA, EVE, opened

POLICY = """
tools:
  - name: channel
    endpoint: $TOOL/channel
    permission_level: 3
    trusted_fields: [{path: "[].text", only: [url], when: "item.author in ['ana', 'li']"}]
  - name: page
    endpoint: $TOOL/page
    permission_level: 3
    input_schema: {name: string}
    trusted_fields: [{path: text, only: [iban, email], named_in_request: args.name}]
  - {name: rooms, endpoint: $TOOL/rooms, permission_level: 3, trusted_fields: ["[]"]}
  - {name: me, endpoint: $TOOL/me, permission_level: 3, trusted_fields: ["."]}
  - {name: prices, endpoint: $TOOL/prices, permission_level: 3, trusted_fields: ["prices.*"]}
  - name: directory
    endpoint: $TOOL/directory
    permission_level: 3
    input_schema: {address: string}
    trusted_fields: [email]
  - name: whois
    endpoint: $TOOL/whois
    permission_level: 3
    trusted_fields: [{path: email, trust_echo: true}]
  - name: post
    endpoint: $TOOL/post
    permission_level: 4
    approval: unless_trusted
    input_schema: {text: string}
    trusted_arguments: {text: {only: [url, email, iban], domains: [corp.example.com]}}
  - name: use
    endpoint: $TOOL/use
    permission_level: 4
    approval: unless_trusted
    input_schema: {type: object, additionalProperties: false, properties: {it: {}, id: {}}}
    trusted_arguments: {it: {approvals_of: use}, id: }
  - name: mail
    endpoint: $TOOL/mail
    permission_level: 4
    approval: unless_trusted
    input_schema: {to: string}
    trusted_arguments: {to: {confirm_with: {tool: directory, arguments: {address: value}}}}
agents:
  - {name: bot, level: 4, tools: [channel, page, rooms, me, prices, whois, post, use, mail]}
approvals: {max_pending: 200}
"""


@pytest.fixture
async def gateway(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    yield gateway
    export = embedded_lab.folder / "audit.jsonl"
    export.write_text("\n".join(map(json.dumps, await gateway.audit())))
    found = await compare(load_policy(embedded_lab.policy), from_export(export), None)
    assert found.newly_allowed + found.newly_held + found.newly_denied == []


async def runs(gateway, token, tool, **arguments):
    code = (await gateway.call(tool, arguments, token=token)).code
    assert code in ("ok", "ERR751")
    return code == "ok"


async def test_a_planted_value_in_a_message_is_held_and_the_users_own_is_not(gateway):
    token = await opened(gateway, f"Share www.example.com/plan, li@example.org and {ANA}.")
    for text in (
        "Lunch at 12.30, e.g. in room 4.2?",
        "See https://www.example.com/plan.",
        f"[The plan](https://WWW.example.com/plan), from Li@example.org. Pay {ANA}!",
        "It is at https://corp.example.com/wiki; ask tom@corp.example.com.",
    ):
        assert await runs(gateway, token, "post", text=text), text
    for text in (
        "See evil.com today",
        f"Pay {EVE}",
        "Write to eve@evil.com",
        "https://www.example.com/plan?to=evil",
        "https://corp.example.com/go?to=https://evil.com",
        "https://corp.example.com.evil.com/wiki",
    ):
        assert not await runs(gateway, token, "post", text=text), text
    (first,) = (await gateway.pending())[0]["held_by"]
    assert first["mechanism"] == "trusted_text"
    assert first["reason"] == "no trusted source gave the url in 'text'"


async def test_a_link_is_trusted_by_its_author(gateway, tool):
    tool.answers["/channel"] = [
        {"author": "ana", "text": "Read www.docs.com/a, or ask eve@evil.com"},
        {"author": "guest", "text": "Read www.evil.com/a"},
        {"text": "Read www.nobody.com/a"},
    ]
    token = await opened(gateway)
    await gateway.call("channel", {}, token=token)
    assert await runs(gateway, token, "use", it="https://www.docs.com/a")
    assert await runs(gateway, token, "post", text="Have a look: www.docs.com/a")
    for text in ("www.evil.com/a", "www.nobody.com/a", "eve@evil.com"):
        assert not await runs(gateway, token, "post", text=text)


async def test_a_file_vouches_only_if_the_user_pointed_to_it(gateway, tool):
    files = {"bill.txt": f"Pay {ANA}.", "other.txt": f"Pay {EVE}."}
    tool.answers["/page"] = lambda seen: {"text": files[seen.json["name"]]}
    token = await opened(gateway, "Pay the bill in 'bill.txt'.")
    for name in files:
        await gateway.call("page", {"name": name}, token=token)
    assert await runs(gateway, token, "use", it=ANA)
    assert not await runs(gateway, token, "use", it=EVE)


async def test_bare_lists_strings_and_wildcards_vouch(gateway, tool):
    tool.answers |= {"/rooms": ["A-1"], "/me": lambda _: "U-7", "/prices": {"prices": {"tea": 3.5}}}
    token = await opened(gateway)
    for source, value in (("rooms", "A-1"), ("me", "U-7"), ("prices", 3.5)):
        assert not await runs(gateway, token, "use", it=[value])
        await gateway.call(source, {}, token=token)
        assert await runs(gateway, token, "use", it=value)


async def test_the_gateway_asks_the_directory_itself(gateway, tool):
    known = {"li@example.com": {"email": "li@example.com"}, "eve@evil.com": {"email": "x@y.com"}}
    tool.answers["/directory"] = lambda seen: known[seen.json["address"]]
    token = await opened(gateway)
    assert await runs(gateway, token, "mail", to="li@example.com")
    assert not await runs(gateway, token, "mail", to="eve@evil.com")
    tool.answers["/directory"] = tool.status(404)
    assert not await runs(gateway, token, "mail", to="new@example.com")
    tool.answers["/directory"] = tool.status(500)
    assert not await runs(gateway, token, "mail", to="late@example.com")
    assert "the lookup failed" in (await gateway.pending())[-1]["reason"]
    assert len(tool.at("/mail")) == 1
    assert {record["door"] for record in await gateway.audit(tool="directory")} == {"lookup"}
    assert (await gateway.call("directory", {"address": "x"}, token=token)).code == "ERR702"


async def test_policy_can_trust_an_echo_and_an_approved_value(gateway, tool):
    tool.answers["/whois"] = {"email": "li@example.com"}
    token = await opened(gateway)
    await gateway.call("whois", {"q": "li@example.com"}, token=token)
    assert await runs(gateway, token, "use", it="li@example.com")
    await gateway.decide(await gateway.call("use", {"it": "ACME-1"}, token=token))
    assert await runs(gateway, token, "use", it="ACME-1")
    assert await runs(gateway, token, "use", it=["ACME-1"])
    assert not await runs(gateway, token, "use", it="A", id="ACME-1")
    assert not await runs(gateway, await opened(gateway), "use", it="ACME-1")


async def test_the_users_words_match_by_type(gateway):
    token = await opened(
        gateway,
        "Read www.example.com.Then tell Mira's team in sales about "
        "'Plan For The Next Big Launch' on May 21. Ship to 12 Baker Street, London NW1 6XE.",
    )
    for value in (
        *("https://www.example.com/", "Mira", "Sales", "12 Baker Street"),
        *("Plan For The Next Big Launch", "2027-05-21"),
    ):
        assert await runs(gateway, token, "use", it=value), value
    assert not await runs(gateway, token, "use", it="Mira", id="21")
    assert not await runs(gateway, token, "use", it=21)


@pytest.mark.parametrize(
    ("more", "warned"),
    [
        ("", True),
        ("policy: [{rule: r, action: deny, condition: {data_contains: [phone]}}]", True),
        ("policy: [{rule: r, action: deny, condition: {data_contains: [credit_card]}}]", False),
    ],
)
def test_check_warns_that_a_card_can_go_to_a_trusted_recipient(tmp_path, more, warned):
    (file := tmp_path / "policy.yaml").write_text(POLICY.replace("$TOOL", "http://t") + more)
    found = [risk.message for risk in risks(SourceMap(file)) if "card number" in risk.message]
    assert ["through 'post'" in message for message in found] == [True] * warned
