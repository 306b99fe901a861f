"""Turns a fuzzer's bytes into choices, so that a changed byte is a changed choice."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any, TypeVar

_T = TypeVar("_T")

TEXTS = (
    *("", " ", "\n", "\r\n", "\0", "\t", "\x7f", "\x85", "\xa0", "\u2028", "\ufeff", "\u200b"),
    *("é", "ß", "İ", "²", "٣", "１", "货", "😀", "\u0301", "\ud83d", "\udc80"),
    *("%", "%00", "%2F", "%2e%2e", "%ff", "%ed%a0%80", "%25", "+", "&", "=", ";", "?", "#", "@"),
    *("/", "//", ".", "..", "\\", "\\u", '"', "'", "`", ",", ":", "*", "-", "_", "~", "|", "!!"),
    *("{", "}", "{}", "{id}", "[", "]", "[]", "(", ")", "<", ">", "$", "${", "${env:A}", "#/"),
    *("0", "-1", "1e999", "1e-999", "1.5", "9" * 30, "9" * 5000, "NaN", "true", "null", "x" * 300),
    *("<EMAIL_0123456789>", "<A", "***", "[" * 80, '{"a":' * 2000, '{"a":1}', '"\\ud800"'),
    *("; a*", "(" * 2000, "=?base64?/w==?=", "data", "content", "name", "type", "text", "id"),
)
VALUES: tuple[Any, ...] = (
    *(None, True, False, 0, 1, -1, 1.5, 2**31, 2**63, -(2**64), 10**400, 1e308, 5e-324),
    *([], {}, [[]], [{}], [None], [1], ["a"], {"a": 1}, {"": None}, {"$ref": "#"}),
)


class Choices:
    def __init__(self, data: bytes) -> None:
        """Once the bytes are used up, they seed the rest."""
        self._bytes = iter(data)
        self._rest = Random(data)

    def below(self, count: int) -> int:
        number = 0
        for _ in range((count.bit_length() + 11) // 8):
            byte = next(self._bytes, None)
            number = number << 8 | (self._rest.getrandbits(8) if byte is None else byte)
        return number % count

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def of(self, options: Sequence[_T]) -> _T:
        return options[self.below(len(options))]

    def mutate_text(self, text: str, *, one_in: int = 1, words: Sequence[str] = TEXTS) -> str:
        """With a few spans replaced, cut or repeated."""
        for _ in range(1 + self.below(3) if self.one_in(one_in) else 0):
            start = self.below(len(text) + 1)
            end = start + self.of((0, 0, 1, 3, 12, len(text)))
            middle = self.of((self.of(words), self.of(words), "", text[start:end] * 2))
            text = text[:start] + middle + text[end:]
        return text

    def mutate_json(self, value: Any, *, most: int = 3, extras: Sequence[Any] = ()) -> Any:
        """A copy with up to `most` members changed, removed, or taken from elsewhere in it."""
        root = [copy.deepcopy(value)]
        for _ in range(self.below(most + 1)):
            places = list(_places(root))
            (holder, key), (other, other_key) = self.of(places), self.of(places)
            match self.below(7):
                case 0 if holder is not root:
                    del holder[key]
                case 1:
                    holder[key] = copy.deepcopy(other[other_key])
                case 2 if isinstance(holder, dict):
                    name = self.mutate_text(str(other_key), one_in=3)
                    holder[name] = copy.deepcopy(other[other_key])
                case 3 | 4 if isinstance(holder[key], str):
                    holder[key] = self.mutate_text(holder[key])
                case 5 if isinstance(holder[key], dict) and extras:
                    holder[key] |= copy.deepcopy(self.of(extras))
                case _:
                    holder[key] = copy.deepcopy(self.of(self.of((VALUES, VALUES, TEXTS))))
        return root[0]

    def planted(self, value: Any, plant: str) -> Any:
        """A copy that holds `plant`: as a value, as a key, in a text, or in JSON in a text."""
        root = [copy.deepcopy(value)]
        holder, key = self.of(list(_places(root)))
        old = holder[key]
        match self.below(5):
            case 0 if isinstance(old, dict):
                old[plant] = self.of(VALUES)
            case 1 if isinstance(old, dict):
                old[self.of(TEXTS)] = plant
            case 2 if isinstance(old, str):
                holder[key] = self.within(old, plant)
            case 3:
                holder[key] = json.dumps([old, {"note": plant}])
            case _:
                holder[key] = plant
        return root[0]

    def within(self, text: str, plant: str) -> str:
        at = self.below(len(text) + 1)
        return f"{text[:at]} see {plant} now {text[at:]}"

    def as_json(self, value: Any) -> str:
        return json.dumps(value, ensure_ascii=self.one_in(3))

    def pieces(self, whole: Sequence[_T]) -> list[Any]:
        cuts = sorted(self.below(len(whole) + 1) for _ in range(self.below(8)))
        return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def raw(text: str) -> bytes:
    """A lone surrogate gives bytes that are not UTF-8."""
    return text.encode(errors="surrogatepass")


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key, inner in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(inner, dict | list):
            yield from _places(inner)
