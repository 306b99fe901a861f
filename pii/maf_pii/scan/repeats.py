"""Masks a value wherever else it appears in the document in which it was found.

Equal text is the same value only if it could hardly be there by chance. So a distinctive value is
masked everywhere. A name of one word is masked where it is used as a name. An ordinary word or a
short number is masked only in a field that is named after the field where it was found.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from maf_pii.findings import Finding, Hit
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN, normalize
from maf_pii.rules import hints
from maf_pii.scan.detector import scannable
from maf_pii.scan.distinctive import Match, how_to_match, is_distinctive, is_ordinary
from maf_pii.scan.known import Known, bare_words
from maf_pii.scan.overlaps import CONTENT, KNOWN_RANK, PATTERN_RANK, resolve
from maf_pii.scan.path_nodes import PathNode
from maf_pii.scan.seen import Seen

_MAX_SOURCE_FIELDS = 16
_MAX_LOOSE_LENGTH = 400

_ALPHANUMERIC = rf"[^\W_{HAN}]"
_STARTS = lazy(rf"(?<!{_ALPHANUMERIC})(?!(?<=[0-9]\.)[0-9])")
_ENDS = lazy(rf"(?!{_ALPHANUMERIC}|(?<=[0-9])\.(?!0\b)[0-9])")
_GROUPED = lazy(
    r"\w++(?:(?:[ -]|\) ?| \(|\.(?=[0-9]++\.)|(?<=\.[0-9]{3})\.|(?<=\.[0-9]{2})\.)\w++)*+"
)
_IN_A_CODE_BEFORE = lazy(r"[0-9a-f]{4}-\Z")
_IN_A_CODE_AFTER = lazy(r"-[0-9a-f]{4}")
_IN_AN_IDENTIFIER_BEFORE = lazy(r"(?:/\S*|[_\\$]|\w[.-])\Z")
_IN_AN_IDENTIFIER_AFTER = lazy(r"[_/\\(@=]|[.:-]\w")
_NAMES_NO_PERSON = (hints.THING, hints.REFERENCE, hints.VERSION)


class _Exact(NamedTuple):
    """A value to match as it is written. It may have punctuation before and after its core."""

    kind: str
    text: str
    lead: int
    is_word: bool


class Repeats:
    """Finds the repeats of some findings."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        # The strings that may hold a repeat. The walk notes the hits that it adds to each.
        self.texts: dict[str, Collection[Hit]] = {}
        self._exact: dict[str, _Exact] = {}
        self._phrases: set[tuple[str, ...]] = set()
        self._numbers: set[str] = set()
        self._ordinary: dict[str, tuple[str, set[str]]] = {}
        searched = []
        for finding in findings:
            for text in _spellings(finding):
                if self._add(finding, text):
                    searched.append((finding.type, text))
        self._known = Known(searched)

    def _add(self, finding: Finding, text: str) -> bool:
        match = how_to_match(finding.type, text)
        core = CONTENT.search(text)
        if match is Match.IN_A_RELATED_FIELD or not core:
            paths = self._ordinary.setdefault(finding.text, (finding.type, set()))[1]
            if finding.path and len(paths) < _MAX_SOURCE_FIELDS:
                paths.add(finding.path)
            return False
        if match is Match.AS_A_PHRASE:
            self._phrases.add(tuple(bare_words(text)))
        elif match is Match.AS_A_NUMBER:
            self._numbers.add(finding.type)
        if core[0] not in self._exact or finding.type == "secret":
            self._exact[core[0]] = _Exact(
                finding.type, text, core.start(), match is Match.AS_A_WORD
            )
        return True

    def added_to(self, text: str, hits: list[Hit], node: PathNode | None) -> list[Hit]:
        """Return the hits and the repeats in a text. With no node, any field's repeats count."""
        view = scannable(text)
        found = [
            (*view.original(start, end), kind) for start, end, kind in self._in(view.text, node)
        ]
        if not hits and (kind := self._kind_in_related_field(text, node)):
            found.append((0, len(text), kind))
        if not found:
            return hits
        return resolve(
            text,
            [(0 if hit[2] == "secret" else PATTERN_RANK, hit) for hit in hits]
            + [(0 if hit[2] == "secret" else KNOWN_RANK, hit) for hit in found],
        )

    def _kind_in_related_field(self, text: str, node: PathNode | None) -> str:
        kind, paths = self._ordinary.get(text, ("", set()))
        if node is None:
            return kind
        is_related = any(node.path != path and node.path.startswith(path) for path in paths)
        return kind if is_related and _may_name_someone(node) else ""

    def _in(self, text: str, node: PathNode | None) -> Iterator[Hit]:
        done = 0
        for start, end, kind in self._known.find(text) if self._known else ():
            if start >= done and (hit := self._confirmed(text, start, end, kind, node)):
                yield hit
                done = hit[1]

    def _confirmed(
        self, text: str, start: int, end: int, kind: str, node: PathNode | None
    ) -> Hit | None:
        """The search ignores case, spacing and punctuation. Most values allow less than that."""
        if not (_is_han(text[start]) or _STARTS.match(text, start)):
            return None
        if not (_is_han(text[end - 1]) or _ENDS.match(text, end)):
            return None
        written = text[start:end]
        if exact := self._exact.get(written):
            if exact.is_word and not _is_used_as_a_name(text, start, end, node):
                return None
            if start >= exact.lead and text.startswith(exact.text, start - exact.lead):
                return start - exact.lead, start - exact.lead + len(exact.text), exact.kind
            is_enough = exact.kind in ("person", "address") or is_distinctive(written)
            return (start, end, exact.kind) if is_enough else None
        if len(written) > _MAX_LOOSE_LENGTH:
            return None
        if kind in self._numbers:
            return _number(text, start, end, kind)
        words = bare_words(written)
        if tuple(words) not in self._phrases or len(written.split()) < 2:
            return None
        return None if written.islower() and any(map(is_ordinary, words)) else (start, end, kind)


def _is_han(character: str) -> bool:
    return "\u3400" <= character <= "\u9fff"


def _spellings(finding: Finding) -> set[str]:
    """A password in a URL is found with its escapes."""
    text = normalize(finding.text).text
    return {text, unquote(text)} if finding.type == "secret" else {text}


def _may_name_someone(node: PathNode) -> bool:
    return not node.is_key and node.hint not in _NAMES_NO_PERSON


def _is_used_as_a_name(text: str, start: int, end: int, node: PathNode | None) -> bool:
    return (node is None or _may_name_someone(node)) and not (
        _IN_AN_IDENTIFIER_BEFORE.search(text, max(0, start - 96), start)
        or _IN_AN_IDENTIFIER_AFTER.match(text, end)
    )


def _number(text: str, start: int, end: int, kind: str) -> Hit | None:
    if not _GROUPED.fullmatch(text, start, end) or _IN_A_CODE_AFTER.match(text, end):
        return None
    if _IN_A_CODE_BEFORE.search(text, max(0, start - 5), start):
        return None
    opens_bracket = text.count(")", start, end) > text.count("(", start, end)
    return start - (text[start - 1 : start] == ("(" if opens_bracket else "+")), end, kind


def find_repeats(findings: Sequence[Finding], seen: Seen) -> Repeats | None:
    """Return None unless a finding is repeated in what the walk left unmasked."""
    if not (suspects := seen.suspects(findings)):
        return None
    repeats = Repeats(suspects)
    for text, hits in chain(((text, []) for text in seen.clean_texts()), seen.searched):
        if repeats.added_to(text, hits, None) != hits:
            repeats.texts[text] = ()
    return repeats if repeats.texts else None
