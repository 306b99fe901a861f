"""A gateway in which no call sees another's claim, to show that the fault run notices."""

from __future__ import annotations

from unittest.mock import patch

from maf_gateway.call import Call
from maf_gateway.cli import main
from maf_gateway.controls.claims import Claims, Turn

_turn_for = Claims.turn_for


def _private_turn(claims: Claims, call: Call) -> Turn | None:
    if turn := _turn_for(claims, call):
        turn.key += call.id
    return turn


with patch.object(Claims, "turn_for", _private_turn):
    main()
