"""An audit record. It holds masked data and fingerprints, never a plain personal value."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Literal

import msgspec

from maf_gateway import jsondata
from maf_gateway.errors import Decision
from maf_gateway.keys import Fingerprints
from maf_gateway.stores.ledger import Record
from maf_pii import ScanError, Scanner, canonical

FORMAT_VERSION = 1
USER_TYPE = "user"
"""The type of a user's id that may be personal data, and is no one value of a known type."""

TICK_S = 10

_MOST_TICKS = 86400 // TICK_S
_SCANNER = Scanner()
_PLAIN_ID = re.compile(r"[A-Za-z0-9_.:|/=-]+")
_JOINS_PARTS = re.compile(r"[/#_]|(?<=[A-Za-z])[.:-](?=[0-9]{7})")

Kind = Literal["call", "intent", "stream", "model", "message", "action"]


class PiiFinding(msgspec.Struct, frozen=True, gc=False):
    """A sensitive value, seen in one field."""

    fingerprint: str
    type: str
    field: str


class CheckAnswer(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one of the policy's `checks` said."""

    decision: Literal["allow", "deny", "hold", "error"]
    version: str
    reason: str | None = None


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """A model call's tokens, each counted in one of these."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cached_input + self.cache_write + self.output


class Erasure(msgspec.Struct, frozen=True):
    """The `erase` action that removed a record's contents, and the place of its intent."""

    call_id: str
    time: datetime
    operator: str | None
    chain: str
    seq: int


class AuditRecord(msgspec.Struct, omit_defaults=True):
    version: int
    kind: Kind
    call_id: str
    time: datetime
    policy_version: str
    door: str
    """The API that the call came through, or what made the gateway call a tool itself."""
    agent: str | None = None
    level: int | None = None
    user: str | None = None
    """The end user's id, or a placeholder if that is personal data."""
    user_key: str | None = None
    """Beside a placeholder, which ids that differ in their spelling alone would share."""
    operator: str | None = None
    action: str | None = None
    task: str | None = None
    task_shared: bool = False
    trace_id: str | None = None
    tool: str | None = None
    target: str | None = None
    arguments: Any = msgspec.UNSET
    encoding: str | None = None
    """Of a proxied body, where it is not the one that the policy gives."""
    result: Any = msgspec.UNSET
    reply_headers: Any = msgspec.UNSET
    decision: Decision | None = None
    code: str | None = None
    rule: str | None = None
    reason: str | None = None
    alert: bool = False
    matched: list[str] | None = None
    shadow: dict[str, str] | None = None
    rule_errors: dict[str, str] | None = None
    """The rules whose conditions could not be evaluated, each with the cause."""
    invalid: list[dict[str, str]] | None = None
    """The fields that broke the input schema, and how."""
    checks: dict[str, CheckAnswer] | None = None
    untrusted: list[str] | None = None
    held_by: list[str] | None = None
    writes: list[str] | None = None
    prerequisites: dict[str, str] | None = None
    replay_of: str | None = None
    sent: bool = False
    tool_status: int | None = None
    delivered: Literal["clear", "masked"] | None = None
    parent: str | None = None
    concerns: str | None = None
    undoes: str | None = None
    impact: float | None = None
    approval_id: str | None = None
    approvers: list[str] | None = None
    before: Any = msgspec.UNSET
    prompt: Literal["clear", "masked"] | None = None
    endpoint: str | None = None
    tokens: int | None = None
    usage: Usage | None = None
    cost: float | None = None
    local: bool = False
    hosts: list[str] | None = None
    in_arguments: list[PiiFinding] | None = None
    in_result: list[PiiFinding] | None = None
    restored: list[PiiFinding] | None = None
    """The values that the gateway put back into the arguments."""
    placeholders: list[str] | None = None
    """Those in the arguments that were neither restored nor revealed."""
    lineage_partial: bool = False
    """The call may hold personal values that neither this record nor its task's vault lists."""
    count: int | None = None
    """How many requests with no valid token were counted, and have no record of their own."""
    key_fingerprint: str | msgspec.UnsetType | None = msgspec.UNSET
    """Of a tool call's idempotency key, or None if it had no key."""
    admitted_ms: float | None = None
    """How long after `time` the call came to its quotas."""
    duration_ms: float | None = None
    erased_by: Erasure | None = None
    erased: list[str] | None = None
    """The fields that were removed or replaced."""

    def stored(self) -> Record:
        terms = [
            _facet_terms(self.kind, self.agent, self.tool, self.decision, self.code),
            term("call_id", self.call_id),
        ]
        if self.task:
            terms.append(term("task", self.task))
        if self.user:
            terms.append(term("user", self.user))
        if self.approval_id:
            terms.append(term("approval_id", self.approval_id))
        if self.action == "resolve" and self.concerns and not self.code:
            terms.append(term("concerns", self.concerns))
        if span_ms := self.duration_ms or self.admitted_ms:
            began = self.time.timestamp()
            first, last = int(began // TICK_S) + 1, int((began + span_ms / 1000) // TICK_S)
            terms += map(running_term, range(first, min(last + 1, first + _MOST_TICKS)))
        for findings in (self.in_arguments, self.in_result, self.restored):
            if findings:
                terms += [value_term(finding.fingerprint) for finding in findings]
        return Record(" ".join(terms), jsondata.encode(self))


FACETS = {
    "call_id": "c",
    "kind": "r",
    "agent": "a",
    "user": "u",
    "task": "k",
    "tool": "t",
    "decision": "d",
    "code": "e",
    "approval_id": "p",
}
_LETTERS = FACETS | {"concerns": "n"}


def term(facet: str, value: str) -> str:
    """The search word for a facet's value. Hex keeps any name to one plain word."""
    return _LETTERS[facet] + value.encode(errors="replace").hex()


def running_term(tick: int) -> str:
    """Of a call that was running at that multiple of TICK_S."""
    return f"w{max(tick, 0):x}"


@lru_cache(maxsize=4096)
def _facet_terms(*values: str | None) -> str:
    facets = ("kind", "agent", "tool", "decision", "code")
    return " ".join(term(facet, v) for facet, v in zip(facets, values, strict=True) if v)


def value_fingerprint(fingerprints: Fingerprints, pii_type: str, canonical: str) -> str:
    return fingerprints.of_value(f"{pii_type}\0{canonical}")[:20]


def value_term(fingerprint: str) -> str:
    return f"v{fingerprint}"


def may_hold_personal_data(scanner: Scanner, name: str) -> bool:
    """Digits in a path or an id pass for no phone or card in a result, but may well be one here."""
    try:
        return bool(scanner.spans(name) or scanner.spans(_JOINS_PARTS.sub(" , ", name)))
    except ScanError:
        return True


def task_label(fingerprints: Fingerprints, task_id: str) -> str:
    """An id is the caller's text, and may be a customer's email address or number."""
    if may_hold_personal_data(_SCANNER, task_id):
        return f"<TASK_{fingerprints.of('task label', task_id)[:20]}>"
    return task_id


def user_label(fingerprints: Fingerprints, scanner: Scanner, user_id: str) -> str:
    """A placeholder holds the id's whole fingerprint, by which its lineage is found."""
    if _PLAIN_ID.fullmatch(user_id) and not may_hold_personal_data(scanner, user_id):
        return user_id
    with suppress(ScanError):
        for span in scanner.spans(user_id):
            if (span.start, span.end) == (0, len(user_id)):
                return user_placeholder(fingerprints, span.type, canonical(span.type, user_id))
    return user_placeholder(fingerprints, USER_TYPE, user_id)


def user_placeholder(fingerprints: Fingerprints, pii_type: str, text: str) -> str:
    return f"<{pii_type.upper()}_{value_fingerprint(fingerprints, pii_type, text)}>"


def own_action(policy_version: str, action: str, **fields: Any) -> AuditRecord:
    """The record of something that the gateway does by itself, outside any call."""
    return AuditRecord(
        FORMAT_VERSION,
        "action",
        new_id(),
        now(),
        policy_version,
        "gateway",
        action=action,
        **fields,
    )


def new_id() -> str:
    return os.urandom(12).hex()


def now() -> datetime:
    return datetime.now(UTC)


def excerpt(masked: bytes, limit: int) -> Any:
    """Masked JSON as a record keeps it: whole, or its start when it is past the limit."""
    if len(masked) <= limit:
        return msgspec.Raw(masked)
    return truncated(len(masked), masked[:limit].decode(errors="ignore"))


def truncated(size: int | None, start: str = "") -> dict[str, Any]:
    return {"truncated": True, "bytes": size, "start": start}
