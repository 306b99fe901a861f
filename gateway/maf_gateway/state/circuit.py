"""A circuit breaker for each tool.

    closed     fewer failures in a row than the limit   calls run
    open       the limit was reached within cooldown_s  calls are refused
    half-open  the cooldown has passed                  one probe runs at a time

A success closes the circuit; a failed probe opens it again. A 4xx answer is a success here.
"""

from __future__ import annotations

import logging

from maf_gateway.errors import Code, Refusal
from maf_gateway.logs import log
from maf_gateway.policy.model import Tool
from maf_gateway.stores.fast import UNLIMITED, FastState, Kind, Quota

_FAILURES_REMEMBERED_S = 600


def gate(tool: Tool) -> Quota:
    """Full while the circuit is open."""
    return Quota(tool.state("open"), Kind.LOOK, 1)


def failures(tool: Tool) -> Quota:
    return Quota(tool.state("failures"), Kind.LOOK, UNLIMITED)


def probe(tool: Tool, failed: int) -> Quota | None:
    """The place that a call must take to pass a half-open circuit."""
    if failed < tool.spec.circuit.failures:
        return None
    return Quota(tool.state("probe"), Kind.LEASE, 1, tool.longest_s)


def is_open(tool: Tool, wait: float) -> Refusal:
    detail = f"The {tool.noun} keeps failing. Try again later."
    return Refusal(Code.ERR764, detail, at=(*tool.at, "circuit"), retry_after=wait)


async def note(fast: FastState, tool: Tool, *, failed: bool) -> None:
    if not failed:
        await fast.drop(failures(tool).key)
        return
    circuit = tool.spec.circuit
    seconds = circuit.cooldown_s + _FAILURES_REMEMBERED_S
    taken = await fast.take([Quota(failures(tool).key, Kind.COUNT, UNLIMITED, seconds)])
    if taken.used[0] + 1 >= circuit.failures:
        opened = await fast.take([Quota(gate(tool).key, Kind.COUNT, 1, circuit.cooldown_s)])
        if opened.refused is None:
            log(logging.WARNING, "circuit_opened", tool=tool.name)
