"""Search terms for English and Chinese text."""

from __future__ import annotations

import re
import unicodedata
from itertools import pairwise

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_RUNS = re.compile(rf"([{_HAN}]+)|[^\W_{_HAN}]+")
_STOP_WORD_TEXT = """
    a an and are as at be by can did do does for from how i in is it me my of on or s the this that
    to was we were what when where which who with you your asked answered
    的 了 是 在 我 你 吗 呢 和 有 什 么 什么
"""
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())


def folded(text: str) -> str:
    """Without case, punctuation or spacing."""
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold()))


def search_terms(text: str) -> list[str]:
    """Split text into terms. Chinese has no spaces, so it gives unigrams and bigrams."""
    terms: list[str] = []
    for run in _RUNS.finditer(unicodedata.normalize("NFKC", text).casefold()):
        terms += [*run[0], *map("".join, pairwise(run[0]))] if run[1] else [run[0]]
    return [term for term in terms if term not in _STOP_WORDS]
