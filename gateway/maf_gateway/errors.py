"""The table of error codes, and the exceptions that cross layers."""

from __future__ import annotations

from enum import Enum
from typing import Any


class Code(Enum):
    """Each code's HTTP status, constant title, and what a client should do next."""

    ERR701 = (401, "No valid token", "stop")
    ERR702 = (403, "Tool not granted", "correct")
    ERR703 = (403, "Denied by a rule", "correct")
    ERR704 = (403, "Agent stopped", "stop")
    ERR711 = (404, "Tool not registered", "stop")
    ERR712 = (409, "Task closed", "stop")
    ERR713 = (503, "Tool disabled", "correct")
    ERR721 = (400, "Malformed request", "correct")
    ERR722 = (422, "Invalid arguments", "correct")
    ERR723 = (413, "Request past a limit", "correct")
    ERR724 = (502, "Unusable result", "correct")
    ERR731 = (400, "Idempotency key required", "correct")
    ERR732 = (422, "Idempotency key used with other arguments", "correct")
    ERR733 = (409, "First call still running", "retry")
    ERR734 = (502, "Outcome unknown", "wait")
    ERR741 = (429, "Rate limit reached", "retry")
    ERR742 = (429, "Task budget spent", "stop")
    ERR751 = (428, "Approval required", "wait")
    ERR752 = (403, "Approval rejected or expired", "correct")
    ERR753 = (403, "Approval token does not fit", "correct")
    ERR754 = (409, "Prerequisite has not run", "correct")
    ERR761 = (424, "Tool refused the call", "correct")
    ERR762 = (502, "Tool failed", "retry")
    ERR763 = (504, "Tool timed out", "retry")
    ERR764 = (503, "Circuit open", "retry")
    ERR765 = (503, "Gateway cannot check or record the call", "retry")
    # Operators and orchestrators meet these; a tool call never does.
    ERR771 = (403, "Role not permitted", "stop")
    ERR772 = (404, "Not found", "correct")
    ERR773 = (409, "Conflict with the current state", "correct")
    ERR774 = (405, "Method not allowed", "correct")

    def __init__(self, status: int, title: str, disposition: str) -> None:
        self.status = status
        self.title = title
        self.disposition = disposition


class Refusal(Exception):
    """Ends a call with an error code.

    `detail` and `members` go to the caller. `rule` and `reason` go to the audit alone, and must
    hold no value from the call.
    """

    def __init__(
        self,
        code: Code,
        detail: str,
        *,
        rule: str | None = None,
        reason: str | None = None,
        alert: bool = False,
        retry_after: float | None = None,
        **members: Any,
    ) -> None:
        super().__init__(code.name)
        self.code = code
        self.detail = detail
        self.rule = rule
        self.reason = reason
        self.alert = alert
        self.retry_after = retry_after
        self.members = members


class WriteConflict(Exception):
    """Something that a call had read changed before it could commit, so it must start over."""


class Unavailable(Exception):
    """A part that a call depends on is down or full. The message is safe to log."""


class SetupError(Exception):
    """A command cannot start. The message says how to fix it, and holds no secret."""


def invalid_arguments(breaches: list[dict[str, str]]) -> Refusal:
    listed = "; ".join(f"{b['field'] or 'the arguments'}: {b['message']}" for b in breaches[:10])
    return Refusal(Code.ERR722, f"Correct the arguments. {listed}.", errors=breaches)


def invalid_argument(field: str, message: str) -> Refusal:
    return invalid_arguments([{"field": field, "message": message}])


def tool_disabled(reason: str | None = None) -> Refusal:
    return Refusal(Code.ERR713, "This tool is switched off. Go on without it.", reason=reason)


def unavailable(reason: str) -> Refusal:
    detail = "The gateway cannot check or record this now. Repeat it unchanged in a moment."
    return Refusal(Code.ERR765, detail, reason=reason, retry_after=1)
