"""Audit records and vaults have bounds, and a call does not pay for its task's history."""

import json

import pytest

from maf_gateway.state import task_log
from maf_gateway.state.vault import TaskValues

POLICY = """
tools:
  - {name: crm, endpoint: $TOOL/crm, permission_level: 1, pii_fields: {nick: person}}
  - {name: export, endpoint: $TOOL/export, permission_level: 2}
  - {name: note, endpoint: $TOOL/note, permission_level: 2, reveal: {to: email}}
  - {name: strict, endpoint: $TOOL/note, permission_level: 1, input_schema: {n: integer}}
agents: [{name: bot, level: 2, tools: [crm, export, note, strict]}]
policy: [{rule: no_cards, action: deny, condition: {data_contains: credit_card}}]
audit: {max_findings: 50}
"""


def emails(count, first=0):
    return [f"buyer{n}@example.com" for n in range(first, first + count)]


async def test_a_refused_body_full_of_emails_leaves_a_bounded_record(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    refused = await gateway.call("strict", {"k" * 60: {"k" * 61: emails(20_000)}})
    record = await gateway.record(refused)
    assert (refused.code, record["lineage_partial"]) == ("ERR722", True)
    assert len(record["in_arguments"]) == 50
    assert len(json.dumps(record)) < 100_000
    assert "@example.com" not in json.dumps(record)


async def test_padding_hides_a_value_from_neither_a_rule_nor_the_lineage(embedded_lab, tool):
    gateway, tool.answers["/crm"] = await embedded_lab.start(POLICY), {"nick": "Zorblax"}
    await gateway.call("crm", task="t")
    padded = {"a": emails(500), "z": "4111 1111 1111 1111"}
    assert (await gateway.call("note", padded, task="t")).code == "ERR703"
    sent = await gateway.call("note", padded | {"z": "Zorblax"}, task="t")
    lineage = await gateway.admin("POST", "/admin/lineage", {"value": "Zorblax"})
    assert lineage.json["steps"][-1]["call_id"] == sent.id


async def test_a_write_that_returns_many_emails_is_masked_recorded_and_replayed(lab, tool):
    gateway, tool.answers["/export"] = await lab.start(POLICY), emails(20_000)
    reply = await gateway.call("export", key="k", task="t")
    assert (len(set(reply.json)), "@" in reply.text) == (20_000, False)
    record = await gateway.record(reply)
    assert (len(record["in_result"]), record["lineage_partial"]) == (50, True)
    again = await gateway.call("export", key="k", task="t")
    assert (again.body, again.replayed) == (reply.body, True)
    await gateway.call("note", {"to": reply.json[-1]}, task="t")
    assert tool.seen[-1].json == {"to": "buyer19999@example.com"}


async def test_a_streams_lineage_has_the_same_bound(embedded_lab, tool):
    gateway = await embedded_lab.start(POLICY)
    tool.answers["/crm"] = tool.events("".join(f"data: {to}\n\n" for to in emails(80)).encode())
    reply = await gateway.call("crm")
    record = await gateway.record(reply)
    assert (len(reply.json), len(record["in_result"]), record["lineage_partial"]) == (80, 50, True)


@pytest.fixture
def bytes_indexed(monkeypatch):
    sizes, take_in = [], TaskValues.take_in

    def counting(self, entries):
        sizes.append(sum(len(entry) for _, entry in entries))
        take_in(self, entries)

    monkeypatch.setattr(TaskValues, "take_in", counting)
    return sizes


@pytest.mark.parametrize(("reads", "each"), [(1, 6000), (60, 100)])
async def test_a_write_does_not_read_its_tasks_history(lab, tool, bytes_indexed, reads, each):
    gateway, tool.answers["/note"] = await lab.start(POLICY), {}
    for number in range(reads):
        tool.answers["/crm"] = {"nick": f"Zorblax{number}", "to": emails(each, number * each)}
        await gateway.call("crm", task="t")
    assert sum(bytes_indexed) > 200_000
    bytes_indexed.clear()
    for number in (0, reads - 1):
        written = await gateway.call("note", {"text": f"for zorblax{number}"}, task="t")
        assert (await gateway.record(written))["arguments"]["text"].startswith("for <PERSON_")
    assert sum(bytes_indexed) < 17_000


async def test_a_replica_sees_what_another_adds_and_what_redis_loses(shared_lab, tool, redis):
    one, other = await shared_lab.start(POLICY), await shared_lab.start()
    for number in range(3):
        tool.answers["/crm"] = emails(1, number)
        (placeholder,) = (await one.call("crm", task="t")).json
        assert (await other.call("note", {"to": placeholder}, task="t")).code == "ok"
        assert tool.seen[-1].json == {"to": f"buyer{number}@example.com"}
    redis.cli("flushall")
    assert (await other.call("note", {"to": placeholder, "n": 2}, task="t")).code == "ERR722"


async def test_a_full_vault_keeps_what_it_has_and_the_record_says_so(lab, tool, monkeypatch):
    monkeypatch.setattr(task_log, "MAX_BYTES", 2000)
    gateway, replies = await lab.start(POLICY), []
    for first in (0, 0, 30):
        tool.answers["/crm"] = emails(30, first)
        replies.append(await gateway.call("crm", task="t"))
    records = [await gateway.record(reply) for reply in replies]
    assert [record.get("lineage_partial") for record in records] == [None, None, True]
    codes = [(await gateway.call("note", {"to": r.json[0]}, task="t")).code for r in replies[1:]]
    assert codes == ["ok", "ERR722"]


async def test_requests_with_no_token_are_counted_and_few_are_recorded(embedded_lab):
    gateway = await embedded_lab.start(POLICY)
    assert await gateway.codes(200, "crm", token="forged") == ["ERR701"] * 200
    assert len(await gateway.audit(code="ERR701")) == 10
    metrics = (await gateway.admin("GET", "/metrics")).text
    assert 'maf_calls_total{code="ERR701",tool="crm"} 200.0' in metrics
    await gateway.stop()
    summary = (await (await embedded_lab.start()).audit(code="ERR701"))[-1]
    assert (summary["action"], summary["door"], summary["count"]) == ("count_refusals", "rest", 190)


async def test_a_custom_check_of_a_read_gets_the_tasks_values_masked(embedded_lab, tool):
    tool.answers |= {"/crm": {"nick": "Zorblax"}, "/check": {"decision": "allow"}}
    gateway = await embedded_lab.start(POLICY + "checks: [{name: c, url: $TOOL/check}]")
    await gateway.call("crm", task="t")
    await gateway.call("crm", {"q": "Zorblax"}, task="t")
    assert tool.at("/check")[-1].json["arguments"]["q"].startswith("<PERSON_")
