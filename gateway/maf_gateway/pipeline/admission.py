"""Takes all of a call's quotas in one trip to the fast state, and returns what it did not use."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from maf_gateway.call import Call
from maf_gateway.controls import limits
from maf_gateway.errors import Refusal, Unavailable
from maf_gateway.logs import log
from maf_gateway.policy.model import Grant
from maf_gateway.state import circuit, tasks
from maf_gateway.stores.fast import FastState, Quota, Taken
from maf_gateway.upstreams.answer import Answer


class _ToolQuotas(NamedTuple):
    circuit: Sequence[Quota]
    rates: Sequence[Quota]
    slots: Sequence[Quota]


_by_grant: WeakKeyDictionary[Grant, _ToolQuotas] = WeakKeyDictionary()


def _tool_quotas(call: Call) -> _ToolQuotas:
    quotas = _by_grant.get(call.grant)
    if quotas is None:
        tool = call.tool
        quotas = _by_grant[call.grant] = _ToolQuotas(
            (circuit.gate(tool), circuit.failures(tool)),
            limits.rates(call.agent.name, tool),
            limits.slots(tool),
        )
    return quotas


class Admission:
    """Set `answer` once the call is sent. Leaving without one gives every quota back."""

    __slots__ = ("_call", "_failed", "_fast", "_probe", "_quotas", "_slots", "_ticket", "answer")

    def __init__(self, fast: FastState, call: Call) -> None:
        self._fast = fast
        self._call = call
        self._probe: tuple[object, Quota] | None = None
        self.answer: Answer | None = None

    async def __aenter__(self) -> Self:
        call = self._call
        of_tool = _tool_quotas(call)
        of_task = [tasks.Tasks.gate(call.task), *limits.budget(call)] if call.task else []
        # The first quota that is full names the refusal, so the gravest come first.
        self._quotas = [*of_task, *of_tool.circuit, *of_tool.rates, *of_tool.slots]
        self._slots = of_tool.slots
        taken = await self._fast.take(self._quotas)
        call.task_checked = True
        self._ticket = taken.ticket

        rates_at = len(of_task) + len(of_tool.circuit)
        if of_tool.rates:
            used, waits = taken.used[rates_at:], taken.waits[rates_at:]
            spent = taken.refused is None
            call.allowance = limits.allowance(of_tool.rates, used, waits, spent=spent)
        if taken.refused is not None:
            raise self._refusal(taken, taken.refused, of_tool)
        self._failed = taken.used[rates_at - 1]
        if probe := circuit.probe(call.tool, self._failed):
            await self._take_probe(probe)
        return self

    async def __aexit__(self, *_: object) -> None:
        # What cannot be given back expires by itself, and must not cost the caller its result.
        try:
            if self.answer is None:
                await self._fast.give_back(self._ticket, self._quotas)
            else:
                await self._report(self.answer)
            if self._probe:
                await self._fast.give_back(self._probe[0], self._probe[1:])
        except Unavailable as error:
            log(logging.WARNING, "quota_not_returned", call_id=self._call.id, cause=str(error))

    async def _take_probe(self, probe: Quota) -> None:
        taken = await self._fast.take([circuit.gate(self._call.tool), probe])
        if taken.refused is not None:
            await self._fast.give_back(self._ticket, self._quotas)
            raise circuit.is_open(1)
        self._probe = (taken.ticket, probe)

    async def _report(self, answer: Answer) -> None:
        tool = self._call.tool
        if self._slots:
            await self._fast.give_back(self._ticket, self._slots)
        if answer.failed:
            if await circuit.note_failure(self._fast, tool):
                log(logging.WARNING, "circuit_opened", tool=tool.name)
        elif self._failed:
            await circuit.note_success(self._fast, tool)

    def _refusal(self, taken: Taken, full: int, of_tool: _ToolQuotas) -> Refusal:
        quota, allowance = self._quotas[full], self._call.allowance
        if quota in of_tool.circuit:
            return circuit.is_open(taken.waits[full])
        if quota in of_tool.rates and allowance:
            return limits.over_rate(allowance.reset_s)
        if quota in of_tool.slots:
            return limits.over_concurrency()
        return tasks.closed() if full == 0 else limits.over_budget()
