"""Gives a tool the arguments that come from the end user."""

from __future__ import annotations

from maf_gateway import forms
from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.evaluator import budget_for, metered
from maf_gateway.policy.cel.cost import CostExceeded
from maf_gateway.policy.compile.expressions import EvaluationError


async def fill(call: Call, env: Environment) -> None:
    """The arguments that `fill` lists get their values from the user, and from nobody else."""
    if not call.tool.fill:
        return
    if (user := call.user) is None:
        detail = "This tool acts for a user. Send MAF-User-Token, or open the task for a user."
        raise Refusal(Code.ERR703, detail, reason="no user", at=("tools", call.name, "fill"))
    filled, given = {}, call.arguments
    for name in call.tool.fill:
        at = ("tools", call.name, "fill", name)
        try:
            value = filled[name] = await metered(budget_for(call), env.evaluator.filled, call, name)
        except (CostExceeded, EvaluationError):
            detail = f"The user lacks a claim that this tool needs for '{name}'."
            raise Refusal(Code.ERR703, detail, reason=f"'{name}' cannot be filled", at=at) from None
        for sent in given:
            is_same = sent == name and forms.as_text(given[sent]) == forms.as_text(value)
            if _may_set(sent, name) and not is_same:
                raise invalid_argument(name, "the gateway sets it for the user; leave it out")
        call.note(f"'{name}' is filled from the user", *at)
    call.arguments = given | filled
    if call.pii.as_sent is not None:
        call.pii.as_sent |= filled
    if user.label != user.id:
        call.pii.revealed |= {user.label: user.id}


def _may_set(sent: str, name: str) -> bool:
    """Some tools ignore the letter case of a name, or read a[b] and a.b as part of a."""
    sent, name = sent.casefold(), name.casefold()
    return sent == name or sent.startswith((f"{name}[", f"{name}."))
