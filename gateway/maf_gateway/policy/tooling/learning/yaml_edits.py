"""Changes a YAML file's values by splicing its text, so that the rest stays byte for byte.

A round trip through a YAML library would reindent and requote the whole file. The caller must
parse the result, and compare it with the values that it wanted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from maf_gateway.policy.load.composing import compose
from maf_gateway.policy.tooling.learning import yaml_text

KeyPath = tuple[str | int, ...]
"""A document's index in its file, and then the keys and indexes that lead to a value."""

_GAP = r"(?:\s|#.*)*+"
_ALIAS = re.compile(r"(?:#.*|[^*#])*+(\*[^\s,\[\]{}]+)")
_CONTENT = re.compile(rf"(?:[&!]\S*{_GAP})*+")
_DASH = re.compile(rf"{_GAP}(?:[&!]\S*{_GAP})*+(?=-)")
_COLON = re.compile(r"\s*:")
_COMMENT = re.compile(r"(?<!\S)#.*")


@dataclass(eq=False, slots=True)
class _Part:
    """A value's place in the text. An alias is a part of its own, with no members."""

    value: Any
    start: int
    end: int
    lead: int = 0
    """Where its key or dash is, or else its start."""
    key: _Part | None = None
    members: list[_Part] = field(default_factory=list)
    is_scalar: bool = False
    is_flow: bool = False
    alias_of: _Part | None = None

    def walk(self) -> Iterator[_Part]:
        yield self
        for part in (self.key, *self.members):
            if part:
                yield from part.walk()


class _Splice(NamedTuple):
    start: int
    end: int
    text: str


class YamlFile:
    def __init__(self, text: str, documents: Sequence[Any]) -> None:
        """`text` has LF line ends, and `documents` are the values of those that are not empty."""
        self.text = text if text.endswith("\n") else f"{text}\n"
        self._parts: dict[int, _Part] = {}
        self.aliases: list[_Part] = []
        nodes = compose(self.text.encode(), YAML(typ="safe", pure=True))
        nodes = [node for node in nodes if not isinstance(node, ScalarNode)]
        self._roots = [self._part(n, value, 0) for n, value in zip(nodes, documents, strict=True)]

    def edited(self, documents: Sequence[Any], comments: Mapping[KeyPath, Sequence[str]]) -> str:
        """Each comment goes above the value at its path, or above the nearest that holds it."""
        editor = _Editor(self.text, comments)
        for index, (root, new) in enumerate(zip(self._roots, documents, strict=True)):
            editor.edit(root, new, (index,), root, in_flow=False)
        return editor.finish(self.aliases)

    def _part(self, node: Node, value: Any, after: int) -> _Part:
        if anchored := self._parts.get(id(node)):
            found = _ALIAS.match(self.text, after)
            assert found
            self.aliases.append(_Part(anchored.value, *found.span(1), found.start(1)))
            self.aliases[-1].alias_of = anchored
            return self.aliases[-1]
        start, end = node.start_mark.index, node.end_mark.index
        part = self._parts[id(node)] = _Part(value, start, end, start)
        if isinstance(node, ScalarNode):
            part.is_scalar, part.end = True, start + len(self.text[start:end].rstrip())
            if start == end and (colon := _COLON.match(self.text, after)):
                part.start = part.end = colon.end()
            return part
        part.is_flow = self.text[_end_of(_CONTENT, self.text, start)] in "[{"
        after = start
        for index, inner in enumerate(node.value):
            if isinstance(node, MappingNode):
                key = self._part(inner[0], inner[0].value, after)
                its = value.get(str(key.value)) if isinstance(value, dict) else None
                member = self._part(inner[1], its, key.end)
                member.key, member.lead = key, key.start
            else:
                member = self._part(inner, value[index] if isinstance(value, list) else None, after)
                member.lead = member.start if part.is_flow else _end_of(_DASH, self.text, after)
            part.members.append(member)
            after = member.end
        part.end = end if part.is_flow else after
        return part


class _Editor:
    def __init__(self, text: str, comments: Mapping[KeyPath, Sequence[str]]) -> None:
        self._text, self._comments = text, dict(comments)
        self._splices: list[_Splice] = []
        self._above: dict[int, list[str]] = {}
        """Comment lines, by the position of the first character of the line that they precede."""
        self._changed: set[_Part] = set()

    def edit(self, part: _Part, new: Any, path: KeyPath, home: _Part, *, in_flow: bool) -> None:
        """`home` is the innermost holder that starts a line, above which a comment can go."""
        if part.value is new or part.value == new:
            return
        self._changed.add(part)
        home = part if self._starts_line(part) else home
        if not self._edit_members(part, new, path, home):
            self._replace(part, new, home, in_flow=in_flow)
        self._above.setdefault(home.lead, []).extend(self._take(path, self._column(home.lead)))

    def finish(self, aliases: Sequence[_Part]) -> str:
        for alias in aliases:
            # What an anchor's other users get must not change with it.
            if alias.alias_of in self._changed and alias not in self._changed:
                self._splices.append(_Splice(alias.start, alias.end, yaml_text.flow(alias.value)))
        for at, lines in self._above.items():
            indent = " " * self._column(at)
            self._splices.append(_Splice(at, at, "".join(f"{line}\n{indent}" for line in lines)))
        pieces, done = list[str](), 0
        for start, end, text in sorted(self._splices, key=lambda splice: splice[:2]):
            pieces += self._text[done:start], text
            done = end
        return "".join(pieces) + self._text[done:]

    def _edit_members(self, part: _Part, new: Any, path: KeyPath, home: _Part) -> bool:
        """False if the value must be written anew as a whole."""
        if not (paired := _paired(part, new)):
            return False
        kept, added = paired
        removed = [member for member in part.members if member not in kept]
        if not kept or not (part.is_flow or all(map(self._starts_line, removed))):
            return False
        for member, step in kept.items():
            if step is not None:
                self.edit(member, new[step], (*path, step), home, in_flow=part.is_flow)
        if part.is_flow:
            self._edit_flow(part, kept, [(step, new[step]) for step in added], home)
            return True
        indent = self._column(part.members[-1].lead)
        for member in removed:
            start, end = member.lead - indent, self._line_end(member.end) + 1
            lines = self._cut([member], start, end)
            self._splices.append(_Splice(start, end, _indented(lines, indent)))
        end = self._line_end(part.end) + 1
        for step in added:
            if isinstance(new, dict):
                written = yaml_text.pair(step, new[step], indent)
            else:
                written = yaml_text.item(new[step], indent)
            lines = [*self._take((*path, step), indent), written]
            self._splices.append(_Splice(end, end, _indented(lines, indent)))
        return True

    def _edit_flow(
        self, part: _Part, kept: Mapping[_Part, object], added: list[tuple[Any, Any]], home: _Part
    ) -> None:
        members, comments = part.members, self._above.setdefault(home.lead, [])
        last = max(index for index, member in enumerate(members) if member in kept)
        for member, following in pairwise(members[: last + 1]):
            if member not in kept:
                comments += self._cut([member], member.lead, following.lead)
                self._splices.append(_Splice(member.lead, following.lead, ""))
        start, end = members[last].end, members[-1].end
        comments += self._cut(members[last + 1 :], start, end)
        more = dict(added) if isinstance(part.value, dict) else [value for _, value in added]
        self._splices.append(_Splice(start, end, f", {yaml_text.flow(more)[1:-1]}" if more else ""))

    def _replace(self, part: _Part, new: Any, home: _Part, *, in_flow: bool) -> None:
        start, end, written = part.start, part.end, yaml_text.flow(new)
        if key := part.key:
            block = yaml_text.after_key(key.value, new, self._column(key.start))
            start, written = key.end, f": {written}" if in_flow else f":{block}"
        # A comment after the old value would come to follow the last line of the new one.
        end = self._line_end(end) if "\n" in written else end
        self._above.setdefault(home.lead, []).extend(self._cut([part], start, end))
        self._splices.append(_Splice(start, end, written))

    def _cut(self, parts: Sequence[_Part], start: int, end: int) -> list[str]:
        """Notes that these parts go, and returns the comments that would go with them."""
        inside = [one for part in parts for one in part.walk() if one.start >= start]
        self._changed.update(inside)
        comments = []
        for scalar in sorted((one for one in inside if one.is_scalar), key=lambda one: one.start):
            is_block = self._text.startswith(("|", ">"), scalar.start)
            before = self._line_end(scalar.start) if is_block else scalar.start
            comments += _COMMENT.findall(self._text, start, before)
            start = scalar.end
        return comments + _COMMENT.findall(self._text, start, end)

    def _take(self, path: KeyPath, indent: int) -> list[str]:
        """The comments for this path, and those beneath it that have found no place."""
        paths = [at for at in self._comments if at[: len(path)] == path]
        return yaml_text.comment_lines((s for at in paths for s in self._comments.pop(at)), indent)

    def _column(self, at: int) -> int:
        return at - self._text.rfind("\n", 0, at) - 1

    def _line_end(self, at: int) -> int:
        return self._text.index("\n", at)

    def _starts_line(self, part: _Part) -> bool:
        return not self._text[part.lead - self._column(part.lead) : part.lead].strip()


def _paired(part: _Part, new: Any) -> tuple[dict[_Part, Any], list[Any]] | None:
    """Each member that stays with its key or index in `new`, and the keys or indexes to add."""
    old = part.value
    if isinstance(old, dict) and isinstance(new, dict):
        own = {member.key.value: member for member in part.members if member.key}
        if not old.keys() - new.keys() <= own.keys():
            return None
        # A key that `<<` merges in is overridden by one of the mapping's own.
        kept = {m: k if k in new else None for k, m in own.items() if k in new or k not in old}
        return kept, [k for k in new if k not in own and (k not in old or old[k] != new[k])]
    if not (isinstance(old, list) and isinstance(new, list) and part.members):
        return None
    if len(new) >= len(old) and all(isinstance(item, dict) for item in (*old, *new)):
        return {m: at for at, m in enumerate(part.members)}, list(range(len(old), len(new)))
    matched: dict[_Part, Any] = {}
    for member in part.members:
        if len(matched) < len(new) and member.value == new[len(matched)]:
            matched[member] = len(matched)
    return matched, list(range(len(matched), len(new)))


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _indented(lines: Sequence[str], indent: int) -> str:
    return "".join(f"{' ' * indent}{line}\n" for line in lines)
