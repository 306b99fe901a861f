"""A policy's files, with changes made to their text."""

from __future__ import annotations

import codecs
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from maf_gateway.errors import SetupError
from maf_gateway.policy.load.files import policy_files, read_documents
from maf_gateway.policy.load.sections import LISTS
from maf_gateway.policy.tooling.learning.changes import REMOVED, Change
from maf_gateway.policy.tooling.learning.yaml_edits import KeyPath, YamlFile
from maf_gateway.policy.tooling.learning.yaml_text import one_line


class NotEditable(Exception):
    """The edited text does not read as the values that were wanted."""


class _File:
    def __init__(self, path: Path) -> None:
        self.path, self.written = path, path.read_bytes()
        try:
            self._text = _decoded(self.written)
        except UnicodeError:
            raise SetupError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
        self.documents = _documents(path, self.written)

    @cached_property
    def _yaml(self) -> YamlFile:
        return YamlFile(self._text, self.documents)

    def edited(self, documents: list[Any], comments: Mapping[KeyPath, Sequence[str]]) -> bytes:
        text = self._yaml.edited(documents, comments)
        text = text.replace("\n", "\r\n") if b"\r\n" in self.written else text
        written = codecs.BOM_UTF8 * self.written.startswith(codecs.BOM_UTF8) + text.encode()
        if _documents(self.path, written) != documents:
            raise NotEditable
        return written


class Draft:
    def __init__(self, path: Path) -> None:
        self._files = [_File(file) for file in policy_files(path)]
        self._entries: dict[tuple[str, str], tuple[_File, KeyPath]] = {}
        self._last: dict[str, tuple[_File, int]] = {}
        for file in self._files:
            for number, document in enumerate(file.documents):
                for section in document.keys() & LISTS.keys():
                    self._last[section] = file, number
                    for index, entry in enumerate(document[section] or ()):
                        name = str(entry.get("name", entry.get("rule")))
                        self._entries[section, name] = file, (number, section, index)

    def entry(self, section: str, name: str) -> dict[str, Any]:
        """As it is written. It is empty for an agent that a group defines."""
        if (section, name) not in self._entries:
            return {}
        file, (number, _, index) = self._entries[section, name]
        return dict(file.documents[int(number)][section][index])

    def with_changes(self, changes: Sequence[Change]) -> dict[Path, bytes]:
        """Every file. One with no change keeps its bytes."""
        values: dict[_File, list[Any]] = {}
        comments = defaultdict[_File, dict[KeyPath, list[str]]](dict)
        for change in changes:
            file, at = self._place_of(change, values)
            documents = values.get(file, file.documents)
            for keys, value in change.values.items():
                documents = _with(documents, (*at, *keys), value)
            values[file] = documents
            comments[file].setdefault((*at, *next(iter(change.values))), []).extend(change.evidence)
        return {
            file.path: file.edited(values[file], comments[file]) if file in values else file.written
            for file in self._files
        }

    def _place_of(self, change: Change, values: Mapping[_File, list[Any]]) -> tuple[_File, KeyPath]:
        if place := self._entries.get((change.section, change.name)):
            return place
        section = change.section
        holders = (self._last.get(name) for name in (section, "agents", "agent_groups"))
        file, number = next(filter(None, holders))
        entries = values.get(file, file.documents)[number].get(section) or ()
        return file, (number, section, len(entries))


def as_one_file(files: Mapping[Path, bytes], folder: Path) -> bytes:
    """A YAML stream with each file's documents, which loads as the folder does."""
    pieces: list[str] = []
    for path, written in files.items():
        text, name = _decoded(written), one_line(str(path.relative_to(folder)))
        # A directive must follow the end of a document, and brings its own start.
        opening = "..." if re.match(r"(?:\s|#.*)*+%", text) else "---"
        opening = "" if opening == "..." and not pieces else f"{opening} "
        pieces += f"{opening}# {name}\n", text, "\n" * (not text.endswith("\n"))
    return "".join(pieces).encode()


def _decoded(written: bytes) -> str:
    return re.sub(r"\r\n?", "\n", written.decode("utf-8-sig"))


def _documents(path: Path, written: bytes) -> list[Any]:
    return [document for document, _ in read_documents(path, [], [], written)]


def _with(holder: Any, path: KeyPath, value: Any) -> Any:
    """A copy, since YAML's aliases make one object the value of several keys."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, int):
        items = list(holder or ())
        items[step : step + 1] = [_with(items[step] if step < len(items) else None, rest, value)]
        return items
    members = dict(holder or {})
    members[step] = _with(members.get(step), rest, value)
    return {key: inner for key, inner in members.items() if inner is not REMOVED}
