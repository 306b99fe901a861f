"""Commands that work on policy files, with no gateway running."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument


def check(path: Annotated[Path, Argument(help="A policy file, or a folder of them.")]) -> None:
    """List every fault in a policy. Needs none of its secrets."""
    from maf_gateway.policy.compiler import load_policy

    policy = load_policy(path, resolve=False)
    for file, line, message in policy.warnings:
        print(f"{file}:{line}: warning: {message}")
    print(
        f"OK. Tools: {len(policy.tools)}, agents: {len(policy.agents)}, rules: {len(policy.rules)}"
    )
