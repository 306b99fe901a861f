"""Scans text that has no format of its own, and the URLs and base64 that lie in it.

The text is searched as it is written, since a label or a URL's syntax may mark an encoded value as
a secret. Each encoded part is then decoded and scanned by itself.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, TypeVar
from urllib.parse import unquote

from maf_pii.encodings import base64_text, entities, layers, percent
from maf_pii.encodings.base64_text import Decoded
from maf_pii.encodings.escaping import Component
from maf_pii.findings import Hit
from maf_pii.rules import hints
from maf_pii.rules.cues import cue
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS
from maf_pii.scan.detector import unmasked
from maf_pii.scan.edits import Leaf
from maf_pii.scan.formats.pieces import Piece
from maf_pii.scan.overlaps import outside
from maf_pii.scan.path_nodes import PathNode
from maf_pii.scan.regions import Region, joined
from maf_pii.scan.url_parameters import kept_ranges
from maf_pii.scan.walker import Walker, scan_base64, scan_piece

_Range = tuple[int, int]
# A tuple that begins with a start and an end.
_R = TypeVar("_R", bound=tuple[Any, ...])

_KEY_BEFORE = re.compile(r"""(?<![\w.-])([\w.-]++)["']? ?(?::: |[:=] ?)["']?\Z""")
_BASIC_BEFORE = re.compile(r"(?i)\bbasic \Z")
# A plain word in a URL is more often a login, a host or an example than these hints assume.
_NEED_AN_ESCAPE = WHOLE_FIELD_HINTS - {"person", hints.NAME_OF_SOMEONE}


def scan_plain_text(walk: Walker, text: str, node: PathNode) -> Leaf | None:
    hits = [hit for hit in walk.hits(text, node) if not _is_encoded_mask(text[hit[0] : hit[1]])]
    kept = kept_ranges(text, walk.kept_parameters)
    hits = outside(text, hits, kept)
    components = layers.components(text) if "=" in text or "%" in text else []
    runs = [run for run in _runs(text) if not _touching(components, run)]
    runs = [run for run in runs if not _touching(kept, run)]
    if not (components or runs):
        return walk.parts(text, hits, node)

    runs = [run for run in runs if not any(_outweighs(hit, run) for hit in _touching(hits, run))]
    secrets = {start for start, _, kind in hits if kind == "secret"}
    hits = outside(text, hits, (run[:2] for run in runs))
    escaped = [component for component in components if component.is_escaped]
    hits = [hit for hit in hits if hit[2] == "secret" or not _is_within(hit, escaped)]

    written = walk.parts(text, hits, node)
    regions = [Region(0, len(text), written) if written else None]
    taken = sorted([*kept, *(hit[:2] for hit in hits)])
    names = dict.fromkeys(component.name for component in components)
    for component in components:
        child = _component_node(walk, text, component, node, names)
        for start, end in _free_ranges(component.start, component.end, taken):
            regions.append(scan_piece(walk, text, Piece(start, end, child, component.escaping)))
    for start, end, decoded in runs:
        is_secret = start in secrets or _is_basic_credential(walk, text, start, decoded)
        child = node.as_secret() if is_secret else _node_at(text, start, end, node)
        edit = scan_base64(walk, decoded, child)
        regions.append(Region(start, end, edit) if edit else None)
    return joined(text, regions)


def _is_encoded_mask(written: str) -> bool:
    if "%3" not in written and "&lt;" not in written:
        return False
    return not any(unmasked(entities.decode(unquote(written)).text))


def _runs(text: str) -> Iterator[tuple[int, int, Decoded]]:
    if not base64_text.may_hold_run(text):
        return
    if len(text.strip()) >= base64_text.MIN_LENGTH and (whole := base64_text.decode(text)):
        yield 0, len(text), whole
    else:
        yield from base64_text.runs(text)


def _touching(ranges: Sequence[_R], span: tuple[Any, ...]) -> Sequence[_R]:
    """Return those of the ranges, which are in order, that overlap the span."""
    first = last = bisect_right(ranges, span[0], key=itemgetter(1))
    while last < len(ranges) and ranges[last][0] < span[1]:
        last += 1
    return ranges[first:last]


def _is_within(hit: Hit, components: Sequence[Component]) -> bool:
    return any(part.start <= hit[0] and hit[1] <= part.end for part in _touching(components, hit))


def _outweighs(hit: Hit, run: tuple[int, int, Decoded]) -> bool:
    """Return whether a hit covers a run. A secret that is just the run is masked inside it."""
    return hit[0] <= run[0] and run[1] <= hit[1] and (hit[2] != "secret" or hit[:2] != run[:2])


def _free_ranges(start: int, end: int, taken: Sequence[_Range]) -> Iterator[_Range]:
    for first, last in _touching(taken, (start, end)):
        if start < first:
            yield start, first
        start = last
    if start < end:
        yield start, end


def _is_basic_credential(walk: Walker, text: str, start: int, decoded: Decoded) -> bool:
    after_scheme = _BASIC_BEFORE.search(text, max(0, start - 8), start)
    return bool(after_scheme and ":" in decoded.text and walk.looks_for("secret"))


def _node_at(text: str, start: int, end: int, node: PathNode) -> PathNode:
    """Return the node for an encoded part, with the hint of the key or the words before it."""
    if end - start == len(text):
        return node
    key = _KEY_BEFORE.search(text, max(0, start - hints.MAX_KEY_LENGTH), start)
    if key and (hint := hints.key_hint(key[1])) in ("person", hints.NAME_OF_SOMEONE):
        return node.with_hint(hint)
    inherited = hints.NONE if node.hint in WHOLE_FIELD_HINTS else node.hint
    return node.with_hint(cue(text, start, inherited))


def _component_node(
    walk: Walker, text: str, component: Component, node: PathNode, names: dict[str, None]
) -> PathNode:
    if not component.name:
        if component.escaping is percent.IN_FORM:
            # "last_name=prefix+suffix" may be code.
            return node.with_hint(cue(text, component.start, hints.NONE))
        return _node_at(text, component.start, component.end, node)
    child = walk.field(node, component.name)
    if not (component.is_escaped or "[" in component.name) and child.hint in _NEED_AN_ESCAPE:
        return child.with_hint(hints.NONE)
    if child.ambiguous:
        return child.in_record(names)
    if component.is_escaped and not child.hint:
        return child.with_hint(cue(text, component.start, hints.NONE))
    return child
