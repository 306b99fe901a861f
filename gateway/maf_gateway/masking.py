"""Masks what a scan found, as its recipient may see it, and fingerprints it for lineage."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field

from maf_gateway import jsondata
from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import CLEARED_FOR_PII, Policy
from maf_pii import Finding, Known, Scan, partial

_FEWEST_VALUES_KEPT = 2**17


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
        if level >= CLEARED_FOR_PII:
            return self._mask(lambda f: self._styled(f) if f.type == "secret" else None)
        return self._mask(self._styled) if self._styles else self.hidden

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
