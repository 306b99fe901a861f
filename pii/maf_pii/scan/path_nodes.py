"""A tree with one node for each JSON path, which caches its label, hint and prefilter results.

A tool returns the same keys on every call, so each key is analysed only once.
"""

from collections.abc import Mapping

from maf_pii.findings import ScanError
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.rule import Rule
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS
from maf_pii.scan.fields import EXEMPT, ITEM, Fields, Pending, Segment, advance, decide

# A document may have 64 levels, and so may the JSON inside its strings.
_MAX_DEPTH = 128
_MAX_PATH_LENGTH = 512
_MAX_NODES = 8192
_MAX_ROOTS = 1024
_NAME_HINTS = frozenset({"person", hints.NAME_OF_SOMEONE, hints.SOMEONE, hints.NAME})

# Hints for the sections of a Kubernetes Secret, and for the values in each.
SECRET_DATA, ENCODED_SECRET = "secret data", "encoded secret"
SECRET_STRINGS, PLAIN_SECRET = "secret strings", "plain secret"
_VALUE_HINTS = {SECRET_DATA: ENCODED_SECRET, SECRET_STRINGS: PLAIN_SECRET}
_PUBLIC_KEYS_OF_A_SECRET = ("namespace", "ca.crt", "tls.crt")
_NOT_PLAIN = WHOLE_FIELD_HINTS | {ENCODED_SECRET, PLAIN_SECRET}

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
        "is_key",
        "is_sensitive",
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
        self.plain = not (self.label or self.ambiguous or hint in _NOT_PLAIN)
        # Such a node also counts as plain for a value that is not a name, such as a number.
        self.may_be_name = not self.label and hint in _NAME_HINTS
        self.rules_by_shape = _RULES_BY_SHAPE[hint if hint in CUES else hints.NONE]
        self.is_key = False
        # The field's own name holds a finding.
        self.is_sensitive = False
        self.children: dict[str, PathNode] = {}
        self._pending = pending
        self._depth = depth
        self._item: PathNode | None = None
        self._variants: dict[str, PathNode] = {}

    @property
    def has_paths(self) -> bool:
        return bool(self._pending)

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
        if self.hint in _VALUE_HINTS and key not in _PUBLIC_KEYS_OF_A_SECRET:
            hint = _VALUE_HINTS[self.hint]
        node = self._child(key, f".{name}" if self.path else name, hint)
        node.is_sensitive = sensitive
        return node

    def for_keys(self) -> "PathNode":
        """Return the node at which this record's keys are scanned. No label applies to a key."""
        if "(keys)" not in self._variants:
            member = self._child("*", ".*" if self.path else "*", hints.NONE)
            node = PathNode((), EXEMPT if member.exempt else "", member.path, depth=member._depth)
            node.is_key = True
            self._variants["(keys)"] = node
        return self._variants["(keys)"]

    def repeated(self) -> "PathNode":
        """Return the node for a row, a line or an element. Its path may be given with `[]`."""
        if not self._pending:
            return self
        return self._variant("(repeated)", self._pending + advance(self._pending, ITEM))

    def as_root(self, document: "PathNode") -> "PathNode":
        """Return the node for an XML document's root element, which a path may leave out."""
        beneath = tuple(path for path in document._pending if path[0])
        return self._variant("(root)", self._pending + beneath).repeated() if beneath else self

    def as_secret(self) -> "PathNode":
        """Return the node for a text that is a secret as a whole."""
        if "(secret)" not in self._variants:
            self._variants["(secret)"] = PathNode((), "secret", self.path, depth=self._depth)
        return self._variants["(secret)"]

    def _variant(self, name: str, pending: Pending) -> "PathNode":
        if name not in self._variants:
            node = PathNode(pending, self._verdict, self.path, self.hint, self._depth)
            self._variants[name] = node
        return self._variants[name]

    def in_record(self, record: Mapping[str, object]) -> "PathNode":
        """Return this node with its hint resolved from the record that holds it."""
        return self.with_hint(hints.disambiguate(self.hint, record))

    def with_hint(self, hint: str) -> "PathNode":
        """Return a variant of this node with another hint, which is final."""
        if hint not in self._variants:
            node = PathNode(self._pending, self._verdict, self.path, hint, self._depth)
            node.ambiguous = False
            node.is_key = self.is_key
            node.plain = not (node.label or hint in _NOT_PLAIN)
            self._variants[hint] = node
        return self._variants[hint]


class PathCache:
    """A scanner's cache of path nodes. It is cleared when it is full."""

    def __init__(self) -> None:
        self._paths: dict[Fields, PathNode] = {}
        self.room = _MAX_NODES

    def get(self, fields: Fields) -> PathNode:
        root = self._paths.get(fields)
        if root is None or self.room <= 0:
            if self.room <= 0 or len(self._paths) >= _MAX_ROOTS:
                self._paths = {}
                self.room = _MAX_NODES
            root = self._paths[fields] = PathNode(fields.paths)
        return root
