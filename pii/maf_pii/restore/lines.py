"""Restores an edited text line by line.

A line that is as it was read gets all its values back, wherever it now is and however it is
indented. A comma after its last quote may come or go, as members are added to a list or removed.
On any other line a personal value comes back, but a secret does not: the edit might send it
elsewhere, as a new host in a connection string would.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from maf_pii.findings import Finding
from maf_pii.restore.masked_texts import MaskedText
from maf_pii.scan.edits import Splice, findings_of

Note = Callable[[Iterable[Finding]], None]

# Every mask has one of these parts, in whichever encoding it is written.
_TAG = re.compile(r"_[0-9a-f]{10}")
_ANCHOR = re.compile(rf"{_TAG.pattern}|\*{{3,}}|<[A-Z]")
_INDENT = re.compile(r"[\s\ufeff]*")
_BEFORE_WORDS = re.compile(r"""(?:(?<=["']),)?\s""")
# These keep the work linear where many masks, or many blocks, begin alike.
_MAX_CANDIDATES = 32
_COMPARISONS_A_LINE = 4


class _Block(NamedTuple):
    """A line, or the lines that one value spans."""

    key: str
    """Its masked lines, without the indent and the ending of each."""
    original: str
    indent: str
    splices: tuple[Splice, ...]


def _blocks(text: MaskedText) -> Iterator[_Block]:
    original, splices, start = text.original, deque(text.splices), 0
    while start <= len(original):
        end, done, pieces, own = _line_end(original, start), start, [], []
        while splices and splices[0].start <= end:
            own.append(splice := splices.popleft())
            pieces += [original[done : splice.start], splice.text]
            done = splice.end
            end = end if done <= end else _line_end(original, done)
        pieces.append(original[done:end])
        indent = _indent(pieces[0])
        masked = "".join(pieces)
        last = end - min(len(_ending(masked)), len(pieces[-1]))
        key = "\n".join(map(_bare, masked.split("\n")))
        yield _Block(key, original[start + len(indent) : last], indent, tuple(own))
        start = end + 1


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _indent(line: str) -> str:
    return indent[0] if (indent := _INDENT.match(line)) else ""


def _ending(line: str) -> str:
    text = line.rstrip()
    return line[len(text) - text.endswith(('",', "',")) :]


def _bare(line: str) -> str:
    return line[len(_indent(line)) : len(line) - len(_ending(line))]


def _values(splices: Iterable[Splice]) -> tuple[str, ...]:
    return tuple(finding.canonical for finding in findings_of(splices))


def _has_secret(splice: Splice) -> bool:
    return any(finding.type == "secret" for finding in splice.findings)


class Lines:
    def __init__(self, text: MaskedText) -> None:
        self._text = text.original
        self._in_order = list(_blocks(text))
        self._by_key: dict[str, list[int]] = {}
        self._heights: dict[str, set[int]] = {}
        for number, block in enumerate(self._in_order):
            self._by_key.setdefault(block.key, []).append(number)
            if "\n" in block.key:
                first = block.key.partition("\n")[0]
                self._heights.setdefault(first, set()).add(block.key.count("\n") + 1)

    def restore(self, sent: str, note: Note) -> str:
        """`note` is told of the values before they are put in, and may raise to stop that."""
        lines = sent.split("\n")
        matched = self._match(lines)
        used = set(matched.values())
        edited = _EditedLines(self._text, self._in_order, used, note)
        restored, at = [], 0
        while at < len(lines):
            line, height = lines[at], 1
            if at not in matched:
                line = edited.restore(line)
            elif (block := self._in_order[matched[at]]).splices:
                note(findings_of(block.splices))
                height = block.key.count("\n") + 1
                line = _indent(line) + block.original + _ending(lines[at + height - 1])
            restored.append(line)
            at += height
        return "\n".join(restored)

    def _match(self, lines: list[str]) -> dict[int, int]:
        """Return the number of the block that begins at each line, using no block twice."""
        places: dict[str, list[int]] = {}
        keys = list(self._keys(lines))
        for at, key in keys:
            places.setdefault(key, []).append(at)
        # A redaction or a partial mask makes different lines look alike. Only their order says
        # which is which, so none may have been added, removed or moved past another line.
        alike = {key for key in places if self._differ(key)}
        counted = {key for key in alike if len(places[key]) == len(self._by_key[key])}
        if counted:
            unique = {key for key in places if len(places[key]) == len(self._by_key[key]) == 1}
            fixed = counted | unique
            before = [block.key for block in self._in_order if block.key in fixed]
            if before == [key for _, key in keys if key in fixed]:
                alike -= counted
        matched = {}
        for key in places.keys() - alike:
            for at, number in zip(places[key], self._by_key[key], strict=False):
                block = self._in_order[number]
                # The further lines of a private key would keep their old indentation.
                if "\n" not in block.original or _indent(lines[at]) == block.indent:
                    matched[at] = number
        return matched

    def _keys(self, lines: list[str]) -> Iterator[tuple[int, str]]:
        stripped = list(map(_bare, lines))
        budget, at = _COMPARISONS_A_LINE * len(lines), 0
        while at < len(lines):
            key = stripped[at]
            for height in self._heights.get(key, ()) if budget > 0 else ():
                budget -= height
                if (joined := "\n".join(stripped[at : at + height])) in self._by_key:
                    key = joined
                    break
            if key in self._by_key:
                yield at, key
            at += key.count("\n") + 1

    def _differ(self, key: str) -> bool:
        numbers = self._by_key[key]
        return len(numbers) > 1 and len({_values(self._in_order[n].splices) for n in numbers}) > 1


class _EditedLines:
    """Restores the lines that were changed or added, from the blocks that no line has matched."""

    def __init__(self, text: str, blocks: list[_Block], used: set[int], note: Note) -> None:
        self._text, self._note = text, note
        self._with_secret: dict[str, list[_Block]] = {}
        self._shapes: dict[str, set[tuple[int, int]]] = {}
        every: dict[str, list[Splice]] = {}
        unused: dict[str, list[Splice]] = {}
        for number, block in enumerate(blocks):
            for splice in block.splices:
                anchor = _TAG.search(splice.text) or _ANCHOR.search(splice.text)
                if not anchor:
                    continue
                if not _has_secret(splice):
                    every.setdefault(splice.text, []).append(splice)
                    if number not in used:
                        unused.setdefault(splice.text, []).append(splice)
                    if len(shapes := self._shapes.setdefault(anchor[0], set())) < _MAX_CANDIDATES:
                        shapes.add((len(splice.text), anchor.start()))
                elif number not in used and block.key != splice.text and _TAG.match(anchor[0]):
                    self._with_secret.setdefault(anchor[0], []).append(block)
        # Each spelling of a value is used in turn, and the last one for any further copies.
        self._spellings = {
            mask: deque(splices)
            for mask, splices in (every | unused).items()
            if len(Counter(_values([splice]) for splice in splices)) == 1
        }

    def restore(self, line: str) -> str:
        pieces, done = [], 0
        if block := self._continued(line):
            self._note(findings_of(block.splices))
            pieces, done = [_indent(line), block.original], len(_indent(line)) + len(block.key)
        for anchor in _ANCHOR.finditer(line, done) if self._spellings else ():
            for length, offset in sorted(self._shapes.get(anchor[0], ()), reverse=True):
                start = anchor.start() - offset
                if start >= done and (splices := self._spellings.get(line[start : start + length])):
                    splice = splices.popleft() if len(splices) > 1 else splices[0]
                    self._note(splice.findings)
                    pieces += [line[done:start], self._text[splice.start : splice.end]]
                    done = start + length
                    break
        return "".join([*pieces, line[done:]])

    def _continued(self, line: str) -> _Block | None:
        """Return the block with a secret that this line is, apart from words added at its end."""
        start, stop = len(_indent(line)), len(line) - len(_ending(line))
        for tag in dict.fromkeys(_TAG.findall(line)) if self._with_secret else ():
            for block in (blocks := self._with_secret.get(tag, []))[:_MAX_CANDIDATES]:
                end = start + len(block.key)
                if _BEFORE_WORDS.match(line, end) and line.startswith(block.key, start):
                    if "\n" in block.original or end >= stop:
                        continue
                    blocks.remove(block)
                    return block
        return None
