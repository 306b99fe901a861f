"""What a policy says about a tool's fields, by path."""

import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Final

from maf_pii.findings import check_type_name

# A step is a key, "*" for any key, or ITEM for any index.
ITEM: Final = None
Step = str | None

EXEMPT = "-"

# The steps that a path has yet to take, and the type it gives, or EXEMPT.
Pending = tuple[tuple[tuple[Step, ...], str], ...]

_KEY = r"(?:\*|[^.\[\]*\s](?:[^.\[\]*]*[^.\[\]*\s])?)"
_PATH = re.compile(rf"(?:{_KEY}|\[\])(?:\.{_KEY}|\[\])*")
_STEP = re.compile(r"\[\]|[^.\[\]]+")


def _steps(path: str) -> tuple[Step, ...]:
    if path and not _PATH.fullmatch(path):
        raise ValueError(
            f"{path!r} is not a field path: join keys with dots, and write [] for any index "
            "and * for any key, as in 'customers[].name'"
        )
    return tuple(ITEM if step == "[]" else step for step in _STEP.findall(path))


class Fields:
    """Labels and exemptions. A path covers all beneath it, until a longer path says otherwise.

    Build one for each tool and keep it: a scanner remembers its verdicts for each instance.
    """

    __slots__ = ("paths",)

    def __init__(
        self, labels: Mapping[str, str] = MappingProxyType({}), exempt: Iterable[str] = ()
    ) -> None:
        if isinstance(exempt, str):
            raise ValueError("exempt takes a list of paths, not one string")
        for name in labels.values():
            check_type_name(name)
        paths = [(_steps(path), name) for path, name in labels.items()]
        for path in exempt:
            if path in labels:
                raise ValueError(f"{path!r} is both labelled and exempt")
            paths.append((_steps(path), EXEMPT))
        # Of paths that end on one field, the most exact decides, and then a label.
        paths.sort(key=lambda path: (path[0].count("*"), path[1] == EXEMPT))
        self.paths: Pending = tuple(paths)


def advance(pending: Pending, step: Step) -> Pending:
    """Return what remains of the paths that allow this step."""
    return tuple(
        (steps[1:], verdict)
        for steps, verdict in pending
        if steps and (steps[0] == step or (steps[0] == "*" and step is not ITEM))
    )


def decide(pending: Pending, inherited: str) -> str:
    """Return the type or EXEMPT that holds where these paths have reached."""
    return next((verdict for steps, verdict in pending if not steps), inherited)
