"""Runs one target under libFuzzer, which keeps the inputs that reach new code."""

from __future__ import annotations

import asyncio
import hashlib
import importlib
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import uvloop


def main(target: str, scratch: str, findings: str, *flags: str) -> None:
    atheris = importlib.import_module("atheris")
    # These run on timers, so their coverage says nothing of an input.
    left_out = [
        f"maf_gateway.{name}" for name in ("stores", "background", "webhooks", "api.console")
    ]
    with atheris.instrument_imports(include=["maf_gateway", "maf_pii"], exclude=left_out):
        from testbed.fuzz.harness import Harness
        from testbed.fuzz.targets import failure_of

    runner, stack = asyncio.Runner(loop_factory=uvloop.new_event_loop), AsyncExitStack()
    harness = runner.run(stack.enter_async_context(Harness(Path(scratch)).serving()))
    found: set[str] = set()

    def try_one(data: bytes) -> None:
        """Goes on after a failure, so that one does not hide the next."""
        if (failure := runner.run(failure_of(harness, target, data))) and failure not in found:
            found.add(failure)
            file = Path(findings, f"{target}-{hashlib.sha256(data).hexdigest()[:12]}")
            file.write_bytes(data)
            print(f"{file}: {failure}", flush=True)

    atheris.Setup([target, *flags], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
