"""Matches a path's segments against a template such as /files/{path}."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import re2

_ARGUMENT = "\0"


@dataclass(frozen=True, slots=True)
class PathTemplate:
    shape: tuple[str, ...]
    """Each segment, with a NUL for each argument."""
    names: tuple[str, ...]
    wide: int | None
    """The segment whose argument may hold slashes, and so spans several segments of a path."""

    @classmethod
    def of(cls, parts: Sequence[str], with_slashes: Collection[str]) -> PathTemplate:
        """`parts` has encoded text at even indexes, and the names of arguments at odd ones."""
        shape = tuple(map(unquote, (_ARGUMENT.join(parts[::2]) or "/").split("/")[1:]))
        template = cls(shape, tuple(parts[1::2]), None)
        wide = (at for at, name in template.arguments() if name in with_slashes)
        return cls(shape, template.names, next(wide, None)) if with_slashes else template

    def arguments(self) -> list[tuple[int, str]]:
        """Each argument's segment and name."""
        places = [at for at, text in enumerate(self.shape) for _ in range(text.count(_ARGUMENT))]
        return list(zip(places, self.names, strict=False))

    def has_text_after(self, segment: int) -> bool:
        return any(text != _ARGUMENT for text in self.shape[segment + 1 :])

    def match(self, segments: Sequence[str]) -> dict[str, str] | None:
        if (extra := len(segments) - len(self.shape)) > 0 and (at := self.wide) is not None:
            if not all(map(_fits, self.shape[:at], segments)):
                return None
            end = at + extra + 1
            segments = [*segments[:at], "/".join(segments[at:end]), *segments[end:]]
        elif extra:
            return None
        values: list[str] = []
        for at, (shape, segment) in enumerate(zip(self.shape, segments, strict=True)):
            if _ARGUMENT not in shape:
                if shape != segment:
                    return None
            elif shape == _ARGUMENT and (segment or at == self.wide):
                values.append(segment)
            elif shape != _ARGUMENT and (found := _pattern(shape).fullmatch(segment)):
                values += found.groups()
            else:
                return None
        named = dict(zip(self.names, values, strict=True))
        return named if [named[name] for name in self.names] == values else None

    def fixed_text(self, length: int) -> list[tuple[bool, int]]:
        """For each segment of a matching path: whether the template fixes it all, and how much."""
        fixed = [(_ARGUMENT not in s, len(s) - s.count(_ARGUMENT)) for s in self.shape]
        if (at := self.wide) is not None and (extra := length - len(fixed)):
            first, *_, last = self.shape[at].split(_ARGUMENT)
            between = [(False, 0)] * (extra - 1)
            fixed[at : at + 1] = [(False, len(first)), *between, (False, len(last))]
        return fixed


def _fits(shape: str, segment: str) -> bool:
    return shape == segment or _ARGUMENT in shape


@lru_cache(maxsize=1024)
def _pattern(shape: str) -> Any:
    return re2.compile("(?s)" + "(.+)".join(map(re.escape, shape.split(_ARGUMENT))))
