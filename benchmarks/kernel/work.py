"""The work that every contender does. It needs the standard library alone, to run in any venv."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

AGENT = "analyst"
MODEL = "instant"
TOOL = "query_orders"
PROMPT = "Answer questions about orders."
SHOPS = ("north", "south", "west")
STEPS_A_RUN = len(SHOPS) + 1

_ORDERS_A_RESULT = 2
_ORDER_COUNT = re.compile(r'"order_count":\s*(\d+)')

Ask = Callable[[str], Awaitable[str]]


@dataclass(frozen=True)
class Setting:
    url: str
    token: str
    in_process: bool


@dataclass(frozen=True)
class Call:
    id: str
    arguments: dict[str, str]


def question(number: int) -> str:
    return f"Question {number}: how many orders came in?"


def right_answer(number: int) -> str:
    return f"Question {number}: {len(SHOPS) * _ORDERS_A_RESULT} orders."


def decide(asked: str, results: Sequence[str]) -> Call | str:
    """The instant model. Its answer is right only if every tool call's result has reached it."""
    if (turn := len(results)) < len(SHOPS):
        return Call(f"call_{turn}", {"shop": SHOPS[turn], "date_range": "yesterday"})
    total = sum(int(count) for result in results for count in _ORDER_COUNT.findall(result))
    return f"{asked.partition(':')[0]}: {total} orders."


def decide_chat(messages: Sequence[Mapping[str, Any]]) -> Call | str:
    asked = next(m["content"] for m in messages if m["role"] == "user")
    return decide(asked, [m["content"] for m in messages if m["role"] == "tool"])
