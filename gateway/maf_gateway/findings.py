"""The values that one check leaves on a call, for a later check or for the API."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from maf_gateway.errors import Decision, PolicyPath
from maf_gateway.jsondata import Json
from maf_gateway.stores.ledger import Change


class Hold(NamedTuple):
    """A reason why a person must approve the call."""

    mechanism: str
    reason: str | None
    """None for a rule, whose name says it all."""
    rule: str | None = None
    untrusted: Sequence[tuple[str, Json]] = ()
    """The values that no trusted source gave, each after its path in the arguments."""


class Clearance(NamedTuple):
    spends: Sequence[Change]
    """Committed with the call's claim, so that a refusal before then wastes nothing."""
    on_claimed: Callable[[], Awaitable[object]]


class SharedClaim(NamedTuple):
    """The claim of a call that the gateway makes once it is approved."""

    approval_id: str
    approved_by: tuple[str, ...]
    key: str
    upstream_key: str
    expires_at: float
    is_queued: bool
    """The call is approved, and the gateway has not finished with it."""
    is_for_step: bool
    has_token: bool
    """The repeat presents this approval's token."""


class Allowance(NamedTuple):
    """A rate limit as the caller is told of it."""

    limit: int
    window_s: int
    remaining: int
    reset_s: float


class TraceEntry(NamedTuple):
    call_id: str
    inner_call: str
    """Names the step or snapshot that was checked. It is empty for the call itself."""
    check: str
    verdict: Decision
    finding: str
    at: PolicyPath
