"""Run with `python -m benchmarks.learn`. It compares `learn`'s memory on audits of two sizes."""

from __future__ import annotations

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from maf_gateway import jsondata
from maf_gateway.audit.record import AuditRecord

SIZES = (100_000, 1_000_000)

_POLICY = """
tools:
  - {name: find, endpoint: "http://t/find", permission_level: 3, trusted_fields: [account]}
  - {name: pay, endpoint: "http://t/pay", permission_level: 4}
  - {name: spare, endpoint: "http://t/spare", permission_level: 4}
agents: [{name: bot, level: 5, tools: "*"}]
"""


def _record(number: int) -> AuditRecord:
    """Each task has a lookup and a payment, with values that no other task has."""
    account, time = f"A-{number // 2}", datetime(2026, 1, 1, tzinfo=UTC) + timedelta(0, number)
    record = AuditRecord(1, "call", f"{number:024x}", time, "v", door="rest", agent="bot")
    record.decision, record.sent, record.tool_status = "allow", True, 200
    record.tool, record.task = ("find", "pay")[number % 2], f"t{number // 2}"
    record.arguments = {"to": account, "amount": number % 500} if number % 2 else {"id": number}
    record.result = {"account": account}
    return record


def measure(records: int) -> tuple[float, float]:
    """The command's peak resident MB, and its CPU seconds."""
    with TemporaryDirectory() as folder:
        policy, export, learnt = (Path(folder, name) for name in ("p.yaml", "audit", "new.yaml"))
        policy.write_text(_POLICY)
        with export.open("wb") as file:
            file.writelines(jsondata.encode(_record(number)) + b"\n" for number in range(records))
        command = [sys.executable, "-m", "maf_gateway", "learn", policy, export, "--output", learnt]
        with subprocess.Popen(list(map(str, command))) as process:
            _, _, usage = os.wait4(process.pid, 0)
        if "trusted_arguments: [to]" not in learnt.read_text():
            raise RuntimeError("The command did not learn what the audit shows.")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    (small_mb, small_s), (large_mb, large_s) = map(measure, SIZES)
    print(f"{SIZES[0]:,} records: {small_mb:.0f} MB, {small_s:.1f} CPU s")
    print(f"{SIZES[1]:,} records: {large_mb / small_mb:.2f} times the memory", end=", ")
    print(f"{large_s / small_s:.1f} times the CPU")
