"""A call or an action in brief, for people to read. Every page takes its state from here."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit import states
from maf_gateway.audit.history import HAPPENED, Event
from maf_gateway.audit.reading import damaged
from maf_gateway.audit.record import term
from maf_gateway.audit.states import Ending, State
from maf_gateway.errors import Code
from maf_gateway.stores.backend import Backend, Link

_RECORDS_OF_AN_APPROVAL = 200
_WOULD = {"deny": "deny", "require_approval": "hold", "allow": "allow"}


class Summary(Event):
    door: str = ""
    operator: str | None = None
    task: str | None = None
    target: str | None = None
    rule: str | None = None
    alert: bool = False
    approval_id: str | None = None
    prerequisites: dict[str, str] = {}  # noqa: RUF012
    matched: list[str] = []  # noqa: RUF012
    shadow: dict[str, str] = {}  # noqa: RUF012
    rule_errors: dict[str, str] = {}  # noqa: RUF012
    impact: float | None = None
    admitted_ms: float | None = None
    duration_ms: float | None = None
    arguments: msgspec.Raw = msgspec.Raw()
    result: msgspec.Raw = msgspec.Raw()

    @property
    def is_final(self) -> bool:
        return self.kind not in ("intent", "stream")

    @property
    def ended_at(self) -> float:
        """The record was written no earlier than this."""
        return self.time.timestamp() + (self.duration_ms or self.admitted_ms or 0) / 1000

    @property
    def state(self) -> State:
        if not self.is_final:
            return states.STARTED
        if report := self.report:
            return states.of_rollback(report["status"], [s["status"] for s in report["steps"]])
        if self.kind == "action" and self.code != Code.ERR734.name:
            return State("denied", "Refused") if self.code else self._done
        is_replay = self.replay_of is not None
        return states.of_call(
            self.code, sent=self.sent, status=self.tool_status, is_replay=is_replay
        )

    @property
    def _done(self) -> State:
        if self.action == "resolve":
            return State("ok", "Happened") if self.reason == HAPPENED else _DID_NOT_HAPPEN
        return State("held", "Alert") if self.alert else State("ok", "Done")

    @property
    def ending(self) -> Ending:
        return self.state.ending

    @property
    def report(self) -> dict[str, Any] | None:
        """That of a rollback, or of a task that was closed with compensation."""
        has_report = self.action in ("rollback", "close_task") and self.result and not self.code
        report: dict[str, Any] | None = jsondata.decode(self.result) if has_report else None
        return report

    @property
    def is_agents_own(self) -> bool:
        """An undo names the agent whose change it reverses, but is an operator's call."""
        return self.kind in ("call", "model", "message") and self.operator is None

    @property
    def actor(self) -> str:
        return self.operator or ("gateway" if self.door == "gateway" else self.agent or "")

    @property
    def title(self) -> str:
        if self.kind == "message":
            return f"message to {self.target or 'an agent'}"
        if (report := self.report) and report["status"] == "planned":
            return "rollback preview"
        return self.action.replace("_", " ") if self.action else self.tool or self.kind

    @property
    def shown_arguments(self) -> Any:
        return jsondata.decode(self.arguments) if self.arguments else None

    @property
    def note(self) -> str | None:
        """What an operator wrote, masked."""
        if self.kind == "action":
            with suppress(KeyError, TypeError):
                return str(self.shown_arguments["reason"])
        return None

    @property
    def rule_error(self) -> str | None:
        """Why the deciding rule could not be evaluated. An older record has that as its reason."""
        is_older = self.rule and (self.reason or "").startswith("the condition ")
        return self.rule_errors.get(self.rule or "", self.reason if is_older else None)

    def rules(self) -> Iterator[tuple[str, str]]:
        """Each rule that bore on the call, with what it did."""
        for name in dict.fromkeys((*self.matched, *self.shadow, *self.rule_errors)):
            error = self.rule_error if name == self.rule else self.rule_errors.get(name)
            what = f"could not be evaluated ({error})" if error else "matched"
            if would := _WOULD.get(self.shadow.get(name, "")):
                what += (
                    f" in shadow mode, so it changed nothing. Enforced, it would {would} the call"
                )
            elif error:
                what += ", which denies the call" if name in self.matched else ", so it is left out"
            yield name, what


_DID_NOT_HAPPEN = State("plain", "Did not happen")
_decode = msgspec.json.Decoder(Summary).decode


def brief(link: Link) -> Summary:
    try:
        return _decode(link.body)
    except ValueError:
        raise damaged(link) from None


async def of_call(backend: Backend, call_id: str) -> Summary | None:
    """Its newest record."""
    found = await backend.search([term("call_id", call_id)], None, 1)
    return brief(found[0][1]) if found else None


async def of_approval(backend: Backend, approval_id: str) -> list[Summary]:
    """The decisions on it, and the calls that were sent on it. Oldest first.

    An agent may repeat a held call any number of times, so each kind is searched by itself.
    """
    own, found = term("approval_id", approval_id), dict[int, Link]()
    for kind in ("action", "intent"):
        found |= dict(
            await backend.search([own, term("kind", kind)], None, _RECORDS_OF_AN_APPROVAL)
        )
    return [brief(found[number]) for number in sorted(found)]


async def sent_on(backend: Backend, approval_id: str) -> Summary | None:
    terms = [term("approval_id", approval_id), term("kind", "call")]
    found = (brief(link) for _, link in await backend.search(terms, None, _RECORDS_OF_AN_APPROVAL))
    return next((call for call in found if call.sent), None)


async def resolution_of(backend: Backend, call_id: str) -> Summary | None:
    """An operator's word on a call whose outcome was unknown."""
    terms = [term("concerns", call_id)]
    found = (brief(link) for _, link in await backend.search(terms, None, 1))
    return next(found, None)
