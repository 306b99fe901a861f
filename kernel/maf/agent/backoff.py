"""Pauses between tries."""

from __future__ import annotations

import asyncio
import random

LONGEST_S = 60


async def pause(first_s: float, tries: int, asked_s: float = 0) -> None:
    """Doubles with each try, with jitter, and is never shorter than the other side asked."""
    own_s = first_s * 2 ** min(tries, 10) * random.uniform(0.5, 1)
    await asyncio.sleep(min(max(own_s, asked_s), LONGEST_S))


def seconds_in(retry_after: str | None) -> float:
    return (
        float(retry_after) if retry_after and retry_after.isascii() and retry_after.isdigit() else 0
    )
