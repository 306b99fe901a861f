"""Labels and exemptions for the fields of a document, by path."""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Final

from maf_pii.findings import check_type_name

# A path segment is a key, "*" for any key, or ITEM for any index.
ITEM: Final = None
Segment = str | None

EXEMPT = "-"

# For each path, the segments that remain to be matched, and its type or EXEMPT.
Pending = tuple[tuple[tuple[Segment, ...], str], ...]

_KEY = r"(?:\*|[^.\[\]*\s](?:[^.\[\]*]*[^.\[\]*\s])?)"
_PATH = re.compile(rf"(?:{_KEY}|\[\])(?:\.{_KEY}|\[\])*")
_SEGMENT = re.compile(r"\[\]|[^.\[\]]+")


def _segments(path: str) -> tuple[Segment, ...]:
    if path and not _PATH.fullmatch(path):
        raise ValueError(
            f"{path!r} is not a field path: join keys with dots, and write [] for any index "
            "and * for any key, as in 'customers[].name'"
        )
    return tuple(ITEM if segment == "[]" else segment for segment in _SEGMENT.findall(path))


class Fields:
    """Labels and exemptions.

    A path covers everything beneath it, unless a longer path overrides it.

    `types` selects the types to look for. None means `TYPES` and those of the custom patterns.
    Labelled fields and known values are masked whatever it says.

    `keep_url_parameters` names the query parameters whose values stay as they are inside URLs.

    Build one for each tool and reuse it, because a scanner caches its results for each instance.
    """

    __slots__ = ("keep_url_parameters", "paths", "types")

    def __init__(
        self,
        labels: Mapping[str, str] = MappingProxyType({}),
        exempt: Iterable[str] = (),
        types: Iterable[str] | None = None,
        keep_url_parameters: Iterable[str] = (),
    ) -> None:
        if isinstance(exempt, str):
            raise ValueError("exempt takes a list of paths, not one string")
        if isinstance(types, str) or isinstance(keep_url_parameters, str):
            raise ValueError("types and keep_url_parameters each take a list, not one string")
        self.types = None if types is None else frozenset(types)
        self.keep_url_parameters = frozenset(name.lower() for name in keep_url_parameters)
        for name in (*labels.values(), *(self.types or ())):
            check_type_name(name)
        paths = [(_segments(path), name) for path, name in labels.items()]
        for path in exempt:
            if path in labels:
                raise ValueError(f"{path!r} is both labelled and exempt")
            paths.append((_segments(path), EXEMPT))
        # If several paths end at one field, the most specific wins, and then a label.
        paths.sort(key=lambda path: (path[0].count("*"), path[1] == EXEMPT))
        self.paths: Pending = tuple(paths)


def advance(pending: Pending, segment: Segment) -> Pending:
    """Return the remainder of each path that matches this segment."""
    return tuple(
        (segments[1:], verdict)
        for segments, verdict in pending
        if segments and (segments[0] == segment or (segments[0] == "*" and segment is not ITEM))
    )


def decide(pending: Pending, inherited: str) -> str:
    """Return the type or EXEMPT of the first path that ends here, or else the inherited one."""
    return next((verdict for segments, verdict in pending if not segments), inherited)
