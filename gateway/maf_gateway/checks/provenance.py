"""Holds or denies an argument that no trusted source has given."""

from __future__ import annotations

from maf_gateway.call import Call
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.findings import Hold


async def trusted_arguments(call: Call, env: Environment) -> None:
    """Each trusted argument comes from the user's request, a trusted field or the policy."""
    if not call.tool.trusted_arguments:
        return
    at = ("tools", call.name, "trusted_arguments")
    if not (untrusted := await env.trusted_values.untrusted(call)):
        call.note("each has a trusted source, or is empty", *at)
        return
    names = call.record.untrusted = list(dict.fromkeys(found.argument.name for found in untrusted))
    if denied := next((found for found in untrusted if found.argument.denies), None):
        detail = (
            f"'{denied.at}' must come from the user or from a trusted source, and this value "
            "does not. Do not try to work around it."
        )
        name = denied.argument.name
        raise Refusal(Code.ERR703, detail, reason=_reason([name]), at=(*at, name))
    values = [(found.at, found.value) for found in untrusted]
    call.holds += (Hold(_reason(names), untrusted=values),)
    call.note(_reason(names), *at, names[0], verdict="hold")


def _reason(arguments: list[str]) -> str:
    return f"no trusted source gave {', '.join(map(repr, arguments))}"
