"""Find the sensitive values in one string."""

import re
from collections.abc import Iterable, Iterator, Sequence

from maf_pii.canonical_forms import canonical
from maf_pii.encodings import blobs
from maf_pii.findings import OPTIONAL_TYPES, TYPES, Hit
from maf_pii.masks import MASK, TAG, is_masked
from maf_pii.normalization import GAP, View, normalize
from maf_pii.rules.custom import Pattern, PatternSet, matches
from maf_pii.rules.hints import TOKEN
from maf_pii.rules.prefilter import rules_for
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS, field_type
from maf_pii.scan.known import Known
from maf_pii.scan.overlaps import (
    CONTENT,
    KNOWN_RANK,
    PATTERN_RANK,
    RANKS,
    RULE_RANK,
    Candidate,
    merged,
    resolve,
)

# `re` holds the GIL while it searches, so it gets one window at a time.
_WINDOW = 16384
_MARGIN = 4096
_ROUNDS = 4

_CUSTOM = "custom"
_BUILT_IN = frozenset(TYPES + OPTIONAL_TYPES)
_BETWEEN_GAPS = re.compile(f"[^{GAP}]+")


def _rule_hits(text: str, hint: str) -> Iterator[Hit]:
    resume: dict[int, int] = {}
    for at in range(0, len(text), _WINDOW):
        stop = at + _WINDOW
        limit = stop + _MARGIN
        for rule in rules_for(text[max(0, at - 64) : limit], hint):
            position = max(at, resume.get(id(rule), 0))
            search = rule.pattern.search
            while position < stop and (match := search(text, position, limit)):
                if match.start() >= stop:
                    break
                position = match.start() + 1
                whole = (
                    match if match.end() < limit - 64 else rule.pattern.match(text, position - 1)
                )
                if whole and (hit := rule.hit(whole, hint)):
                    yield hit
                    position = resume[id(rule)] = max(position, hit[1])


def _hits_outside_blobs(text: str, hint: str) -> Iterable[Hit]:
    if len(text) < blobs.MIN_LENGTH:
        return _rule_hits(text, hint)
    view = View(text).replacing((start, end, "") for start, end in blobs.interiors(text))
    return [(*view.original(start, end), kind) for start, end, kind in _rule_hits(view.text, hint)]


def _masks(text: str) -> Iterator[tuple[int, int, str]]:
    done = 0
    for at in range(0, len(text), _WINDOW):
        for mask in MASK.finditer(text, max(at, done), at + _WINDOW + _MARGIN):
            if mask.start() < at + _WINDOW:
                done = mask.end()
                yield mask.start(), done, GAP


def scannable(text: str) -> View:
    """Return the text that rules and models search: normalised, and without existing masks."""
    view = normalize(text)
    if "<" in view.text or "***" in view.text:
        return view.replacing(_masks(view.text))
    return view


def unmasked(text: str) -> Iterator[tuple[int, int]]:
    """Yield the ranges of a value that are not placeholders or masks."""
    edges = [0, *(edge for tag in TAG.finditer(text) for edge in tag.span()), len(text)]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        segment = text[start:end]
        if not is_masked(segment):
            yield end - len(segment.lstrip()), start + len(segment.rstrip())


def field_kind(text: str, hint: str) -> str:
    """Return the type that the field name implies for the unmasked part of its value."""
    edges = "" if hint in ("secret", TOKEN) else " <>(),;"
    for start, end in unmasked(text):
        if kind := field_type(normalize(text[start:end]).text.strip(edges), hint):
            return kind
    return ""


def without(text: str, hits: list[Hit], filler: str) -> str:
    """Return the text with the filler in place of each hit."""
    edges = [0, *(edge for start, end, _ in hits for edge in (start, end)), len(text)]
    return filler.join(
        [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    )


def _whole(text: str, kind: str) -> list[Candidate]:
    """Return candidates that cover every unmasked part of a value."""
    return [
        (RANKS[kind], (*rest.span(), kind))
        for part in _BETWEEN_GAPS.finditer(text)
        if (rest := part if kind == "secret" else CONTENT.search(text, *part.span()))
    ]


class Detector:
    """Runs the built-in rules and custom patterns, and holds the allowlist."""

    def __init__(self, patterns: Iterable[Pattern], allow: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        self.default_types = frozenset({*TYPES, *(pattern.type for pattern in self.patterns)})
        self._prefilter = PatternSet([pattern.regex for pattern in self.patterns])
        values = list(allow)
        self.allowed = frozenset(
            (kind, canonical(kind, value)) for kind in (*_BUILT_IN, _CUSTOM) for value in values
        )

    def allows(self, kind: str, value: str) -> bool:
        return (kind if kind in _BUILT_IN else _CUSTOM, value) in self.allowed

    def matches_pattern(self, text: str) -> bool:
        return bool(self._prefilter.present(text.encode("utf-8", "replace")))

    def find(
        self,
        text: str,
        hint: str,
        types: frozenset[str],
        label: str = "",
        known: Known | None = None,
        names: Sequence[tuple[int, int]] = (),
    ) -> list[Hit]:
        """Return hits in order, with no overlap. `names` are offsets into `scannable(text)`."""
        if label:
            found = self._search(text, hint, types, "", known, names)
            return self._labelled(text, label, [hit for hit in found if hit[2] == "secret"])
        if hint not in WHOLE_FIELD_HINTS:
            return self._search(text, hint, types, "", known, names)
        if (kind := field_kind(text, hint)) not in types:
            found = self._search(text, hint, types, "", known, names)
            # "Zyx Qwerty <z@example.com>" reads as a name once the email is out of it.
            if not found or (kind := field_kind(without(text, found, "<X>"), hint)) not in types:
                return found
        if kind == "secret":
            return self._labelled(text, kind, [])
        return self._search(text, hint, types, kind, known, names)

    def _search(
        self,
        text: str,
        hint: str,
        types: frozenset[str],
        rest: str,
        known: Known | None,
        names: Sequence[tuple[int, int]],
    ) -> list[Hit]:
        """Run the rules. If `rest` is given, everything that they do not match gets that type."""
        view = scannable(text)
        given: list[Candidate] = [(RANKS["person"], (*name, "person")) for name in names]
        if rest:
            given += _whole(view.text, rest)
        found: list[Hit] = []
        # Masking a value changes its neighbours' boundaries. Repeating the search until it finds
        # nothing makes masking idempotent.
        for _ in range(_ROUNDS):
            candidates = given + self._candidates(view.text, hint, types, known)
            if not candidates:
                break
            hits = resolve(view.text, candidates)
            found += [(*view.original(start, end), kind) for start, end, kind in hits]
            if hits and hits[0][1] - hits[0][0] == len(view.text):
                break
            view = view.replacing([(start, end, GAP) for start, end, _ in hits])
            given = []
        return merged(found) if len(found) > 1 else found

    def _labelled(self, text: str, label: str, secrets: list[Hit]) -> list[Hit]:
        segments = [(KNOWN_RANK, (start, end, label)) for start, end in unmasked(text)]
        return resolve(text, segments + [(0, secret) for secret in secrets])

    def _candidates(
        self, text: str, hint: str, types: frozenset[str], known: Known | None
    ) -> list[Candidate]:
        candidates = [
            (RANKS.get(hit[2], RULE_RANK), hit) for hit in _hits_outside_blobs(text, hint)
        ]
        if self.patterns:
            for at in self._prefilter.present(text.encode("utf-8", "replace")):
                for start, end, kind in matches(self.patterns[at], text):
                    rank = 0 if kind == "secret" else PATTERN_RANK
                    parts = _BETWEEN_GAPS.finditer(text, start, end)
                    candidates += [(rank, (*part.span(), kind)) for part in parts]
        candidates = [candidate for candidate in candidates if candidate[1][2] in types]
        if known:
            candidates += [
                (0 if hit[2] == "secret" else KNOWN_RANK, hit) for hit in known.find(text)
            ]
        return candidates
