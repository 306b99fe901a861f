"""The table of error codes, and the exceptions that cross layers."""

from __future__ import annotations

from enum import Enum
from typing import Any, Literal

Decision = Literal["allow", "deny", "hold"]
Blame = Literal["agent", "tool"] | None
PolicyPath = tuple[str | int, ...]
"""Names a key in the policy files, such as `("tools", "pay", "rate_limit")`."""

TRY_AGAIN = "The gateway cannot check or record this now. Repeat it unchanged in a moment."


class Code(Enum):
    """Each code's HTTP status, title, what a client should do next, the audit's decision, and
    whom the autonomy breaker blames. A tool's own failure is recorded as allowed."""

    ERR701 = (401, "No valid token", "stop", "deny", None)
    ERR702 = (403, "Tool not granted", "correct", "deny", "agent")
    ERR703 = (403, "Denied by a rule", "correct", "deny", "agent")
    ERR704 = (403, "Agent stopped", "stop", "deny", None)
    ERR711 = (404, "Tool not registered", "stop", "deny", "agent")
    ERR712 = (409, "Task closed", "stop", "deny", "agent")
    ERR713 = (503, "Tool disabled", "correct", "deny", None)
    ERR721 = (400, "Malformed request", "correct", "deny", "agent")
    ERR722 = (422, "Invalid arguments", "correct", "deny", "agent")
    ERR723 = (413, "Request past a limit", "correct", "deny", "agent")
    ERR724 = (502, "Unusable result", "correct", "allow", "tool")
    ERR725 = (422, "Placeholder would replace real data", "correct", "deny", "agent")
    ERR731 = (400, "Idempotency key required", "correct", "deny", "agent")
    ERR732 = (422, "Idempotency key used with other arguments", "correct", "deny", "agent")
    ERR733 = (409, "First call still running", "retry", "deny", None)
    ERR734 = (502, "Outcome unknown", "wait", "allow", "tool")
    ERR741 = (429, "Rate limit reached", "retry", "deny", None)
    ERR742 = (429, "Task budget spent", "stop", "deny", "agent")
    ERR751 = (428, "Approval required", "wait", "hold", None)
    ERR752 = (403, "Approval rejected or expired", "correct", "deny", "agent")
    ERR753 = (403, "Approval token does not fit", "correct", "deny", "agent")
    ERR754 = (409, "Prerequisite has not run", "correct", "hold", "agent")
    ERR761 = (424, "Tool refused the call", "correct", "allow", "tool")
    ERR762 = (502, "Tool failed", "retry", "allow", "tool")
    ERR763 = (504, "Tool timed out", "retry", "allow", "tool")
    ERR764 = (503, "Circuit open", "retry", "deny", "tool")
    ERR765 = (503, "Gateway cannot check or record the call", "retry", "deny", None)
    # A tool call never meets these.
    ERR771 = (403, "Role not permitted", "stop", "deny", None)
    ERR772 = (404, "Not found", "correct", "deny", None)
    ERR773 = (409, "Conflict with the current state", "correct", "deny", None)
    ERR774 = (405, "Method not allowed", "correct", "deny", None)

    def __init__(
        self, status: int, title: str, disposition: str, decision: Decision, blames: Blame
    ) -> None:
        self.status, self.title, self.disposition = status, title, disposition
        self.decision: Decision = decision
        self.blames: Blame = blames


class Refusal(Exception):
    """Ends a call with an error code.

    `detail` and `members` go to the caller. `rule` and `reason` go to the audit alone, and must
    hold no value from the call. `at` is the key in the policy that `explain` points to.
    `disposition` overrides the code's own, for a tool's refusal that may pass.
    """

    is_replayed = False
    """It is a tool's stored answer, so a retry would get it again."""

    def __init__(
        self,
        code: Code,
        detail: str,
        *,
        rule: str | None = None,
        reason: str | None = None,
        at: PolicyPath = (),
        alert: bool = False,
        retry_after: float | None = None,
        disposition: str | None = None,
        **members: Any,
    ) -> None:
        super().__init__(code.name)
        self.code, self.detail, self.members = code, detail, members
        self.rule, self.reason, self.at = rule, reason, at
        self.alert, self.retry_after = alert, retry_after
        self.disposition = disposition or code.disposition


class WriteConflict(Exception):
    """Something that a call had read changed before it could commit, so it must start over."""


class Unavailable(Exception):
    """A part that a call depends on is down or full. The message is safe to log."""


class Rejected(Unavailable):
    """A store that works would not take what it was given, and has written none of it."""


class SetupError(Exception):
    """A command cannot start. The message says how to fix it, and holds no secret."""


def invalid_arguments(breaches: list[dict[str, str]], at: PolicyPath = ()) -> Refusal:
    listed = "; ".join(f"{b['field'] or 'the arguments'}: {b['message']}" for b in breaches[:10])
    return Refusal(Code.ERR722, f"Correct the arguments. {listed}.", at=at, errors=breaches)


def invalid_argument(field: str, message: str) -> Refusal:
    return invalid_arguments([{"field": field, "message": message}])


def unusable_result(cause: str, *, has_effect: bool, at: PolicyPath = ()) -> Refusal:
    ran = " The call itself did run." if has_effect else ""
    return Refusal(Code.ERR724, f"The result {cause}.{ran}", reason=f"the result {cause}", at=at)


def result_erased() -> Refusal:
    detail = "The call did run, and an operator has since erased its result. Do not repeat it."
    return Refusal(Code.ERR724, detail, reason="the result was erased")


def tool_disabled(reason: str | None = None, at: PolicyPath = ()) -> Refusal:
    return Refusal(Code.ERR713, "It is disabled. Go on without it.", reason=reason, at=at)


def unavailable(reason: str, at: PolicyPath = ()) -> Refusal:
    return Refusal(Code.ERR765, TRY_AGAIN, reason=reason, at=at, retry_after=1)
