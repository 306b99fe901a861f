"""The gateway's refusals, in the shape that each API's clients read."""

from __future__ import annotations

from typing import Any

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.errors import Code, Refusal
from maf_gateway.model_api import NOT_THE_AGENTS

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}

_OF_THE_MODEL = (Code.ERR702, Code.ERR713, Code.ERR761, Code.ERR762, Code.ERR763)


def error_body(api: str, refusal: Refusal, call_id: str) -> dict[str, Any]:
    """Problem details, with the members that the API's SDK looks for."""
    code, problem = refusal.code, wire.problem_document(refusal, call_id)
    problem["title"] = (
        code.title.replace("Tool ", "Model ") if code in _OF_THE_MODEL else code.title
    )
    error: dict[str, Any] = {"message": f"{code.name}: {refusal.detail}", "code": code.name}
    if api == "openai":
        return problem | {"error": error | {"type": refusal.disposition, "param": None}}
    usual = "api_error" if code.status >= 500 else "invalid_request_error"
    error["type"] = _ANTHROPIC_TYPES.get(code.status, usual)
    if refusal.reason == NOT_THE_AGENTS:
        # The SDK then sends the whole history again, in a new thread.
        error["details"] = {"error_code": "thread_not_found"}
    return problem | {"type": "error", "error": error, "request_id": call_id}


def error_event(api: str, refusal: Refusal, call_id: str, *, is_named: bool) -> bytes:
    """For a stream that has begun. The provider's own error event goes on as it came."""
    if (body := refusal.members.get("tool_body")) is None:
        body = error_body(api, refusal, call_id)
        if is_named:
            body |= {"type": "error", "message": body["error"]["message"], "param": None}
    return b"%sdata: %s\n\n" % (b"event: error\n" * is_named, jsondata.encode(body))
