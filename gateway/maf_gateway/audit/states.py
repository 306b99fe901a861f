"""What became of a call or a rollback, in the words and the tone that every page uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from maf_gateway.errors import Code

Ending = Literal["ok", "held", "denied", "failed", "withheld", "started", "plain"]


class State(NamedTuple):
    ending: Ending
    label: str


STARTED = State("started", "Started")
UNKNOWN = State("failed", "Outcome unknown")

_FAILURES = {
    Code.ERR734.name: UNKNOWN,
    Code.ERR761.name: State("failed", "Refused by the tool"),
    Code.ERR762.name: State("failed", "Failed"),
    Code.ERR763.name: State("failed", "Timed out"),
}
FAILURE_CODES = (*_FAILURES, Code.ERR724.name)


def of_call(code: str | None, *, sent: bool, status: int | None, is_replay: bool) -> State:
    """The code says what the caller got. Whether the tool acted is another matter."""
    if code is None:
        return State("ok", "Replayed" if is_replay else "Allowed")
    if code in _FAILURES:
        return _FAILURES[code]
    if code == Code.ERR751.name:
        return State("held", "Held midway" if sent else "Held")
    if status and (status // 100 == 2 or status == 303) and (sent or is_replay):
        return State("withheld", f"{'Replayed' if is_replay else 'Ran'}, result withheld")
    if sent:
        return State("withheld", "Sent, then stopped")
    return State("failed", "Failed") if code in FAILURE_CODES else State("denied", "Denied")


def of_rollback(status: str, steps: Sequence[str]) -> State:
    """`steps` has each step's status."""
    if status == "planned":
        return State("plain", f"Planned, {steps.count('to_undo')} of {len(steps)} to undo")
    tones: dict[str, Ending] = {"complete": "ok", "partial": "held"}
    count = f"{steps.count('undone')} of {len(steps)} undone"
    return State(tones.get(status, "failed"), f"{status.capitalize()}, {count}")
