import itertools
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import large_policy
from benchmarks.gateway import chart, report, revisions, soak, traffic
from benchmarks.gateway.__main__ import compare, paired
from benchmarks.gateway.setups import BARE, KB_10, TASK
from benchmarks.mock_servers import result_for
from maf_gateway.demo.process import COMMAND


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    monkeypatch.chdir(tmp_path)


async def test_a_short_comparison_gets_right_replies_and_reports_them(capsys, monkeypatch):
    monkeypatch.setattr(revisions, "command", lambda _: COMMAND)
    grown = replace(KB_10, tools=10)
    subjects, sync_ms = await compare([*paired([BARE, TASK], "abc"), grown], rounds=1, calls=200)
    assert [subject.errors for subject in subjects] == [[]] * 4
    assert 0 < subjects[1].bytes_a_call["ledger"] < subjects[3].bytes_a_call["ledger"]
    report.show(subjects, sync_ms)
    printed = capsys.readouterr().out
    assert printed.count(f"| {TASK.title} | 200 |") == printed.count("| CPU × abc (range) |") == 1
    assert f"MAF: {TASK.title}" in ElementTree.fromstring(chart.draw(subjects)).itertext()


async def test_a_short_soak_gets_the_replies_and_refusals_that_it_expects():
    [gateway] = await soak.soak({"Embedded": TASK}, seconds=1, rate=100)
    assert gateway.errors == []
    assert gateway.sent > 0
    assert len(gateway.rows) == 1


def test_a_soak_repeats_no_key():
    calls = itertools.islice(soak.calls(), 1000)
    keys = [call.headers["Idempotency-Key"] for call in calls if call.tool == "save_report"]
    assert len(set(keys)) == len(keys) == 200


@pytest.mark.parametrize("body", [b"", b'{"error":"failed"}', result_for(1)])
def test_an_error_or_an_unmasked_result_is_no_right_reply_of_a_gateway(body):
    assert not traffic.is_right(TASK, body)


async def test_a_large_policy_is_measured_through_two_reloads(tmp_path, monkeypatch):
    monkeypatch.setattr(large_policy, "_QUIET_S", 0.1)
    (file := tmp_path / "given.yaml").write_text("agents: [{name: idle, level: 1}]")
    figures = await large_policy.one_round(COMMAND, file, [], 1)
    assert figures["Reload: s by the clock"] > 0 < figures["Reload under load: calls' p99, ms"]
