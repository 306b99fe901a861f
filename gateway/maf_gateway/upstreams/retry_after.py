"""Reads a reply's Retry-After header (RFC 9110, section 10.2.3)."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

# It is passed on where nothing masks it, so it must be too short to hold a personal value.
_LONGEST_S = 999_999


def retry_after(headers: Mapping[str, str]) -> int | None:
    """In seconds. A date counts from the reply's own Date, since the tool's clock may differ."""
    text = headers.get("Retry-After", "").strip()
    if text.isascii() and text.isdigit():
        return int(min(float(text), _LONGEST_S))
    if (until := _timestamp(text)) is None:
        return None
    now = _timestamp(headers.get("Date", "")) or time.time()
    return min(max(math.ceil(until - now), 0), _LONGEST_S)


def _timestamp(text: str) -> float | None:
    try:
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (OverflowError, ValueError):
        return None
