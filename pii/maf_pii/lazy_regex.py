"""Regexes that compile on first use, because one with the Han range takes milliseconds."""

import re
from typing import Any, cast


class _Lazy:
    def __init__(self, regex: str) -> None:
        self.pattern = regex

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(re.compile(self.pattern), name)
        setattr(self, name, attribute)
        return attribute


def lazy(regex: str) -> re.Pattern[str]:
    return cast(re.Pattern[str], _Lazy(regex))
