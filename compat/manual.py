"""What docs/frameworks.md claims, so that the suites can hold it to that."""

import re
from collections.abc import Iterator

from compat.programs import ROOT

TEXT = (ROOT / "docs/frameworks.md").read_text()


def scenarios(heading: str, revision: str) -> dict[str, set[str]]:
    """Each name or pattern in the heading's table, with the checks that its row names."""
    return {
        name: set(_quoted("".join(rest)))
        for names, revisions, *rest in _rows(heading)
        if revisions.strip() in ("both", revision)
        for name in _quoted(names)
    }


def _rows(heading: str) -> Iterator[list[str]]:
    section = TEXT.split(f"\n### {heading}\n")[1].split("\n#")[0]
    return (line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|"))


def _quoted(text: str) -> list[str]:
    return re.findall(r"`([^`]+)`", text)
