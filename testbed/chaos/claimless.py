"""A gateway in which no call sees another's claim, to show that the chaos test notices."""

from __future__ import annotations

from unittest.mock import patch

from maf_gateway.call import Call
from maf_gateway.claim import ClaimAttempt
from maf_gateway.cli import main
from maf_gateway.state.claims import Claims

_attempt_for = Claims.attempt_for


def _private_attempt(claims: Claims, call: Call) -> ClaimAttempt | None:
    if attempt := _attempt_for(claims, call):
        attempt.key += call.id
    return attempt


with patch.object(Claims, "attempt_for", _private_attempt):
    main()
