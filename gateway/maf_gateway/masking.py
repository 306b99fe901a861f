"""Masks what a scan found, as its recipient may see it, and fingerprints it for lineage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import CLEARED_FOR_PII
from maf_pii import Finding, Known, Scan, partial


@dataclass(slots=True, repr=False)
class PersonalValues:
    """The personal values that a call has met. Each mapping is from placeholders to values."""

    in_task: dict[str, str] | None = None
    """The task's vault, once it has been read."""
    revealed: dict[str, str] = field(default_factory=dict)
    in_request: dict[str, str] = field(default_factory=dict)
    in_result: dict[str, str] = field(default_factory=dict)
    known: dict[str, str] = field(default_factory=dict)
    """Those that are masked wherever the result repeats them."""
    index: tuple[Mapping[str, str], Known] | None = None
    """The values last searched for, and their index, which each event of a stream uses again."""


class Masked:
    """One scanned value. `hidden` has a placeholder for every finding, as the audit keeps it."""

    __slots__ = ("_placeholders", "_scan", "_styles", "findings", "hidden", "size", "values")

    def __init__(
        self, scan: Scan, size: int, scope: str, styles: Mapping[str, str], keyed: Fingerprints
    ) -> None:
        """Within one `scope`, a value always has the same placeholder."""
        self._scan, self.size, self._styles = scan, size, styles
        self._placeholders: dict[tuple[str, str], str] = {}
        self.values: dict[str, str] = {}
        """The value behind each placeholder. No secret is among them."""
        findings: dict[PiiFinding, None] = {}
        if scan.findings:
            tag_of = keyed.under("placeholder", scope)
            for finding in scan.findings:
                pii_type, canonical = finding.type, finding.canonical
                fingerprint = value_fingerprint(keyed, pii_type, canonical)
                placeholder = f"<{pii_type.upper()}_{tag_of(fingerprint)[:10]}>"
                self._placeholders[pii_type, canonical] = placeholder
                findings[PiiFinding(fingerprint, pii_type, finding.path)] = None
                if pii_type != "secret":
                    self.values[placeholder] = finding.text
        self.findings = list(findings) or None
        self.hidden = scan.mask(self._placeholder)

    @property
    def types(self) -> set[str]:
        return {finding.type for finding in self.findings or ()}

    def for_level(self, level: int) -> bytes:
        if not self.findings:
            return self.hidden
        if level >= CLEARED_FOR_PII:
            return self._scan.mask(lambda f: self._styled(f) if f.type == "secret" else None)
        return self._scan.mask(self._styled) if self._styles else self.hidden

    def _placeholder(self, finding: Finding) -> str:
        return self._placeholders[finding.type, finding.canonical]

    def _styled(self, finding: Finding) -> str:
        match self._styles.get(finding.type):
            case "redact":
                return f"<{finding.type.upper()}>"
            case "partial":
                return partial(finding.type, finding.text)
            case _:
                return self._placeholder(finding)
