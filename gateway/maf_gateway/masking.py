"""Masks what a scan found, as its recipient may see it, and fingerprints it for lineage."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from maf_gateway import jsondata
from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.jsondata import Json
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import CLEARED_FOR_PII, Policy
from maf_pii import Finding, Known, Scan, partial
from maf_pii.restore.masked_texts import MaskedText, masked_texts

_FEWEST_VALUES_KEPT = 2**17


class RestoredValue(msgspec.Struct, frozen=True):
    field: str
    type: str
    placeholder: str
    value: str | None
    """None for a secret."""


class PassedPlaceholder(msgspec.Struct, frozen=True):
    """One that a tool gets as it is."""

    field: str
    placeholder: str


@dataclass(slots=True, repr=False)
class PersonalValues:
    """The personal values that a call has met. Each mapping is from placeholders to values."""

    traces_task: bool = False
    """The call's scans look for every value in its task's vault too."""
    revealed: dict[str, str] = field(default_factory=dict)
    in_request: dict[str, str] = field(default_factory=dict)
    in_result: dict[str, str] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)
    """Those that are masked wherever the result repeats them."""
    index: tuple[Mapping[str, str], Known] | None = None
    """The values last searched for, and their index, which each event of a stream uses again."""

    in_history: dict[str, str] = field(default_factory=dict)
    """Those in the stored response or conversation that a prompt continues."""
    at_provider: dict[str, str] = field(default_factory=dict)
    """All that a model knows by their placeholders."""

    restored: dict[str, str] = field(default_factory=dict)
    """Unlike the others, this has secrets too."""
    restored_list: Sequence[RestoredValue] = ()
    as_sent: Json = None
    """The arguments without their restored values, if they have any."""
    added_bytes: int = 0
    """How much the arguments have grown by their restored and revealed values."""
    masks_read: Collection[str] = ()
    """The masks in the result that the call saves."""
    plain_text: Collection[str] = ()
    """What only looks like a mask, since that result had it before it was masked."""
    passed: Sequence[PassedPlaceholder] = ()

    def start_over(self) -> None:
        self.revealed, self.restored, self.as_sent, self.added_bytes = {}, {}, None, 0
        self.restored_list, self.masks_read, self.plain_text, self.passed = (), (), (), ()


def placeholder_of(keyed: Fingerprints, scope: str, pii_type: str, fingerprint: str) -> str:
    return f"<{pii_type.upper()}_{keyed.of('placeholder', scope, fingerprint)[:10]}>"


class Masked:
    """One scanned value. `hidden` has a placeholder for every finding, as the audit keeps it."""

    __slots__ = (
        "_keyed", "_placeholders", "_scan", "_styles", "_tag_of", "findings", "hidden", "size",
        "unlisted", "values",
    )  # fmt: skip

    def __init__(
        self,
        scan: Scan,
        size: int,
        scope: str,
        policy: Policy,
        keyed: Fingerprints,
        traced: Container[str] = (),
    ) -> None:
        """Within one `scope`, a value always has the same placeholder.

        If the audit cannot list every finding, those with a placeholder in `traced` come first.
        """
        self._scan, self.size, self._styles, self._keyed = scan, size, policy.pii.masks, keyed
        self._placeholders: dict[tuple[str, str], str] = {}
        self.values: dict[str, str] = {}
        """The value behind each placeholder, up to a limit. No secret is among them."""
        self.findings: list[PiiFinding] | None = None
        self.unlisted: list[PiiFinding] = []
        """Each type and field of the findings that are past the audit's limit."""
        if scan.findings:
            self._tag_of = keyed.under("placeholder", scope)
            self._list(policy, traced)
        self.hidden = self._mask(self._placeholder)

    def _list(self, policy: Policy, traced: Container[str]) -> None:
        most, keyed, tag_of = policy.audit.max_findings, self._keyed, self._tag_of
        # The limit never touches a request, all of whose values a model's reply may need.
        most_values = max(policy.limits.max_request_bytes // 8, _FEWEST_VALUES_KEPT)
        listed: dict[PiiFinding, None] = {}
        late: dict[PiiFinding, None] = {}
        places: dict[tuple[str, str], None] = {}
        for finding in self._scan.findings:
            pii_type, canonical = finding.type, finding.canonical
            fingerprint = value_fingerprint(keyed, pii_type, canonical)
            placeholder = f"<{pii_type.upper()}_{tag_of(fingerprint)[:10]}>"
            if len(self._placeholders) < most_values:
                self._placeholders[pii_type, canonical] = placeholder
                if pii_type != "secret":
                    self.values[placeholder] = finding.text
            found = PiiFinding(fingerprint, pii_type, finding.path)
            if len(listed) < most:
                listed[found] = None
            elif found not in listed:
                places[pii_type, finding.path] = None
                if placeholder in traced and len(late) < most:
                    late[found] = None
        self.findings = list(listed)
        if places:
            # Padding must not push a value that the task has read out of the lineage.
            for found in self.findings[most - len(late) :]:
                places[found.type, found.field] = None
            self.findings[most - len(late) :] = late
            self.unlisted = [PiiFinding("", *place) for place in places]

    @property
    def types(self) -> set[str]:
        return {finding.type for finding in self.places}

    @property
    def places(self) -> list[PiiFinding]:
        """Has a finding for each type in each field, however many values there are."""
        return (self.findings or []) + self.unlisted

    def for_level(self, level: int) -> bytes:
        if not self.findings:
            return self.hidden
        is_as_hidden = level < CLEARED_FOR_PII and not self._styles
        return self.hidden if is_as_hidden else self._mask(self._replacer(level))

    def originals(self) -> dict[str, str]:
        """Unlike `values`, this has secrets too."""
        return {self._placeholder(finding): finding.text for finding in self._scan.findings}

    def masks_for(self, level: int) -> set[str]:
        return set(filter(None, map(self._replacer(level), self._scan.findings)))

    def texts_for(self, level: int) -> list[MaskedText]:
        return masked_texts(self._scan, self._replacer(level))

    def _replacer(self, level: int) -> Callable[[Finding], str | None]:
        if level >= CLEARED_FOR_PII:
            return lambda finding: self._styled(finding) if finding.type == "secret" else None
        return self._styled

    def _mask(self, replace: Callable[[Finding], str | None]) -> bytes:
        return self._scan.mask(replace, encode=jsondata.encoder_for(self.size))

    def _placeholder(self, finding: Finding) -> str:
        if placeholder := self._placeholders.get((finding.type, finding.canonical)):
            return placeholder
        tag = self._tag_of(value_fingerprint(self._keyed, finding.type, finding.canonical))
        return f"<{finding.type.upper()}_{tag[:10]}>"

    def _styled(self, finding: Finding) -> str:
        match self._styles.get(finding.type):
            case "redact":
                return f"<{finding.type.upper()}>"
            case "partial":
                return partial(finding.type, finding.text)
            case _:
                return self._placeholder(finding)
