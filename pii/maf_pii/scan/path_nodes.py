"""The places in a document's structure, and what is known about each.

A tool returns the same keys on every call, so each is read once and its site is kept.
"""

from collections.abc import Mapping

from maf_pii.findings import ScanError
from maf_pii.rules import hints
from maf_pii.rules.prefilter import CUES
from maf_pii.rules.rule import Rule
from maf_pii.rules.whole_field import TELLING
from maf_pii.scan.fields import EXEMPT, ITEM, Pending, Step, advance, decide

# A document may have 64 levels, and so may the JSON inside its strings.
_DEEPEST = 128
_LONGEST_PATH = 512
_NAMING = frozenset({"person", hints.NAME_OF_SOMEONE, hints.SOMEONE, hints.NAME})

# What the gates said about each short string's shape, shared by all sites with the same cue.
_RULES_BY_SHAPE: dict[str, dict[bytes, tuple[Rule, ...]]] = {cue: {} for cue in (*CUES, hints.NONE)}


class Site:
    __slots__ = (
        "_depth",
        "_item",
        "_pending",
        "_settled",
        "children",
        "exempt",
        "hint",
        "label",
        "naming",
        "path",
        "plain",
        "rules_by_shape",
        "unsettled",
    )

    def __init__(
        self, pending: Pending, inherited: str = "", path: str = "", hint: str = "", depth: int = 0
    ) -> None:
        if depth > _DEEPEST:
            raise ScanError("the value is nested too deeply")
        verdict = decide(pending, inherited)
        self.path = path
        self.hint = hint
        self.exempt = verdict == EXEMPT
        self.label = "" if self.exempt else verdict
        self.unsettled = hint in hints.UNSETTLED
        # At a plain site, a value that passes no gate is clean.
        self.plain = not (self.label or self.unsettled or hint in TELLING)
        # A naming site is plain too, for a value that is not a name, such as any number.
        self.naming = not self.label and hint in _NAMING
        self.rules_by_shape = _RULES_BY_SHAPE[hint if hint in CUES else hints.NONE]
        self.children: dict[str, Site] = {}
        self._pending = pending
        self._depth = depth
        self._item: Site | None = None
        self._settled: dict[str, Site] = {}

    @property
    def _verdict(self) -> str:
        return EXEMPT if self.exempt else self.label

    def _beneath(self, step: Step, suffix: str, hint: str) -> "Site":
        path = self.path + suffix if len(self.path) < _LONGEST_PATH else self.path
        return Site(advance(self._pending, step), self._verdict, path, hint, self._depth + 1)

    def item(self) -> "Site":
        if self._item is None:
            self._item = self._beneath(ITEM, "[]", self.hint)
        return self._item

    def member(self, key: str, *, sensitive: bool) -> "Site":
        hidden = sensitive or len(key) > hints.LONGEST_KEY
        name = "*" if hidden else key
        hint = hints.NONE if hidden or "<" in key else hints.key_hint(key, self.hint)
        return self._beneath(key, f".{name}" if self.path else name, hint)

    def within(self, record: Mapping[str, object]) -> "Site":
        """Return this site with its hint settled by the record that holds it."""
        return self.hinted(hints.settle(self.hint, record))

    def hinted(self, hint: str) -> "Site":
        """Return this site with another hint, which is final."""
        if hint not in self._settled:
            site = Site(self._pending, self._verdict, self.path, hint, self._depth)
            site.unsettled = False
            site.plain = not (site.label or hint in TELLING)
            self._settled[hint] = site
        return self._settled[hint]
