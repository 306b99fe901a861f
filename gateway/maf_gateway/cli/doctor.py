"""`maf-gateway doctor`."""

from __future__ import annotations

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from maf_gateway.cli.options import DEFAULT_STATE, PostgresUrl, RedisUrl, State


def doctor(
    policy: Annotated[
        Path | None, typer.Option(envvar="MAF_POLICY", help="A policy file, or a folder of them.")
    ] = None,
    state: State = DEFAULT_STATE,
    redis: RedisUrl = None,
    postgres: PostgresUrl = None,
) -> None:
    """Check the policy, secrets, stores and optional parts, and say how to fix each."""
    from maf_gateway.doctor import diagnose
    from maf_gateway.stores.opening import Locations

    findings = asyncio.run(diagnose(policy, Locations(state, redis, postgres)))
    for verdict, part, text in findings:
        print(f"{verdict:<5}{part:<11}" + text.replace("\n", "\n" + " " * 16))
    if any(finding.verdict == "FAIL" for finding in findings):
        raise typer.Exit(1)
