"""Exponential backoff between retries."""

from __future__ import annotations

import asyncio
import random

MAX_DELAY_S = 60


async def pause(base_s: float, tries: int, retry_after_s: float = 0) -> None:
    """Sleep for an exponential delay with jitter, or for `retry_after_s` if that is longer."""
    delay_s = base_s * 2 ** min(tries, 10) * random.uniform(0.5, 1)
    await asyncio.sleep(min(max(delay_s, retry_after_s), MAX_DELAY_S))


def parse_retry_after(retry_after: str | None) -> float:
    return (
        float(retry_after) if retry_after and retry_after.isascii() and retry_after.isdigit() else 0
    )
