"""A tree with one node for each JSON path, which caches its label, hint and prefilter results.

A tool returns the same keys on every call, so each key is analysed only once.
"""

from collections.abc import Mapping

from maf_pii.findings import ScanError
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.rule import Rule
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS
from maf_pii.scan.fields import EXEMPT, ITEM, Pending, Segment, advance, decide

# A document may have 64 levels, and so may the JSON inside its strings.
_MAX_DEPTH = 128
_MAX_PATH_LENGTH = 512
_NAME_HINTS = frozenset({"person", hints.NAME_OF_SOMEONE, hints.SOMEONE, hints.NAME})

# Prefilter results by the shape of a short string, shared by all nodes with the same cue.
_RULES_BY_SHAPE: dict[str, dict[bytes, tuple[Rule, ...]]] = {cue: {} for cue in (*CUES, hints.NONE)}


class PathNode:
    __slots__ = (
        "_depth",
        "_item",
        "_pending",
        "_variants",
        "ambiguous",
        "children",
        "exempt",
        "hint",
        "label",
        "may_be_name",
        "path",
        "plain",
        "rules_by_shape",
    )

    def __init__(
        self, pending: Pending, inherited: str = "", path: str = "", hint: str = "", depth: int = 0
    ) -> None:
        if depth > _MAX_DEPTH:
            raise ScanError("the value is nested too deeply")
        verdict = decide(pending, inherited)
        self.path = path
        self.hint = hint
        self.exempt = verdict == EXEMPT
        self.label = "" if self.exempt else verdict
        self.ambiguous = hint in hints.AMBIGUOUS_HINTS
        # At a plain node, a value that matches no prefilter is clean.
        self.plain = not (self.label or self.ambiguous or hint in WHOLE_FIELD_HINTS)
        # Such a node also counts as plain for a value that is not a name, such as a number.
        self.may_be_name = not self.label and hint in _NAME_HINTS
        self.rules_by_shape = _RULES_BY_SHAPE[hint if hint in CUES else hints.NONE]
        self.children: dict[str, PathNode] = {}
        self._pending = pending
        self._depth = depth
        self._item: PathNode | None = None
        self._variants: dict[str, PathNode] = {}

    @property
    def _verdict(self) -> str:
        return EXEMPT if self.exempt else self.label

    def _child(self, segment: Segment, suffix: str, hint: str) -> "PathNode":
        path = self.path + suffix if len(self.path) < _MAX_PATH_LENGTH else self.path
        return PathNode(advance(self._pending, segment), self._verdict, path, hint, self._depth + 1)

    def item(self) -> "PathNode":
        if self._item is None:
            self._item = self._child(ITEM, "[]", self.hint)
        return self._item

    def member(self, key: str, *, sensitive: bool) -> "PathNode":
        hidden = sensitive or len(key) > hints.MAX_KEY_LENGTH
        name = "*" if hidden else key
        hint = hints.NONE if hidden or "<" in key else hints.key_hint(key, self.hint)
        return self._child(key, f".{name}" if self.path else name, hint)

    def in_record(self, record: Mapping[str, object]) -> "PathNode":
        """Return this node with its hint resolved from the record that holds it."""
        return self.with_hint(hints.disambiguate(self.hint, record))

    def with_hint(self, hint: str) -> "PathNode":
        """Return a variant of this node with another hint, which is final."""
        if hint not in self._variants:
            node = PathNode(self._pending, self._verdict, self.path, hint, self._depth)
            node.ambiguous = False
            node.plain = not (node.label or hint in WHOLE_FIELD_HINTS)
            self._variants[hint] = node
        return self._variants[hint]
