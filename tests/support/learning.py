"""Runs `learn` and `simulate` in this process, on a gateway's records or on made-up ones."""

import itertools
from datetime import UTC, datetime, timedelta

import msgspec

from maf_gateway.audit.record import AuditRecord
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.learning.changes import Settings
from maf_gateway.policy.tooling.learning.learner import Learner

START = datetime(2026, 1, 1, tzinfo=UTC)

_numbers = itertools.count()


def record(tool, arguments=msgspec.UNSET, agent="bot", *, kind="call", second=0, **fields):
    time = START + timedelta(seconds=second)
    usual = {"door": "rest", "decision": "allow", "sent": "decision" not in fields}
    fields = usual | {"agent": agent, "tool": tool, "arguments": arguments} | fields
    return AuditRecord(1, kind, f"{next(_numbers):024x}", time, "v", **fields)


async def stream(records):
    for one in records:
        yield msgspec.convert(one, AuditRecord) if isinstance(one, dict) else one


async def learn(path, records, **settings):
    return await Learner(path, Settings(**settings)).learn(stream(records))


async def learn_in_place(path, records, **settings):
    """The learnt policy, and why each part was left. Learning again must change nothing."""
    learnt = await learn(path, records, **settings)
    for file, written in learnt.files.items():
        file.write_bytes(written)
    again = await learn(path, records, **settings)
    assert (again.changes, again.files) == ([], learnt.files)
    return load_policy(path, resolve=False), dict(learnt.skipped)
