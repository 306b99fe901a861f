"""What a tool's answer means for the caller."""

from __future__ import annotations

from maf_gateway.errors import Code, Refusal, tool_disabled
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.answer import Answer, TransportError

_UNUSABLE = {
    TransportError.TOO_LARGE: "is larger than the limit; ask for less",
    TransportError.TOO_DEEP: "nests deeper than the limit",
    TransportError.UNREADABLE: "is not valid JSON, text or a form, so it cannot be scanned",
}


def require_usable(tool: Tool, answer: Answer, *, shows_failures: bool = False) -> None:
    """Passes a readable 2xx, any 4xx, and a 5xx if its body is to be shown."""
    if answer.error is TransportError.UNREACHABLE:
        raise Refusal(
            Code.ERR762, "The tool cannot be reached. Nothing was sent.", reason="connect"
        )
    if answer.error is TransportError.CHANGED:
        raise tool_disabled("it no longer matches its pin")
    if answer.error is TransportError.BUSY:
        detail = "The tool did not get its turn in time. Try again shortly."
        raise Refusal(Code.ERR741, detail, reason="sandboxes", retry_after=1)
    if answer.error is TransportError.ABORTED:
        raise Refusal(Code.ERR763, "The tool was stopped before it ended, and changed nothing.")
    if answer.error is TransportError.TIMEOUT:
        raise Refusal(Code.ERR763, "The tool did not answer in time. It is safe to call again.")
    if answer.error is TransportError.CUT_OFF:
        raise Refusal(Code.ERR762, "The connection failed. It is safe to call again.", reason="cut")
    if answer.failed and not (shows_failures and answer.status >= 500):
        raise failed(tool, answer.status)
    if answer.error and answer.status < 400:
        raise unusable(tool, _UNUSABLE[answer.error])


def require_output_schema(tool: Tool, result: Json) -> None:
    # The breaches name the result's keys, which are unmasked, so they go to nobody.
    if tool.output_schema and not tool.output_schema.validator.is_valid(result):
        breach = next(tool.output_schema.errors(result), None)
        at = "/".join(map(str, breach.schema_path)) if breach else "its root"
        raise unusable(tool, f"breaks the tool's output schema at {at}")


def unusable(tool: Tool, cause: str) -> Refusal:
    ran = "" if tool.effect == "read" else " The call itself did run."
    return Refusal(Code.ERR724, f"The result {cause}.{ran}", reason=f"the result {cause}")


def failed(tool: Tool, status: int, **shown: Json) -> Refusal:
    detail = f"The tool answered {status}."
    if not tool.idempotent:
        detail += " It may have acted first; repeating this call replays this answer."
    return Refusal(Code.ERR762, detail, tool_status=status, **shown)


def rejected(status: int, masked_body: Json) -> Refusal:
    detail = f"The tool refused the call with status {status}. Read tool_body for its reason."
    return Refusal(Code.ERR761, detail, tool_status=status, tool_body=masked_body)
