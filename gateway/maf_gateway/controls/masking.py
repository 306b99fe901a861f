"""Masks what a scan found, as its recipient may see it, and fingerprints it for lineage."""

from __future__ import annotations

import time
from collections.abc import Mapping

from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.call import Call
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.model import CLEARED_FOR_PII
from maf_pii import Finding, Scan, partial


class Masked:
    """One scanned value. `hidden` has a placeholder for every finding, as the audit keeps it."""

    __slots__ = ("_placeholders", "_scan", "_styles", "hidden", "sightings", "values")

    def __init__(self, scan: Scan, call: Call, fingerprints: Fingerprints) -> None:
        self._scan = scan
        self._styles: Mapping[str, str] = call.policy.pii.masks
        self._placeholders: dict[tuple[str, str], str] = {}
        self.values: dict[str, str] = {}
        """What each placeholder stands for. No secret is among them."""
        sightings: dict[PiiFinding, None] = {}
        if findings := scan.findings:
            # Without a task, joins hold for one agent and one day.
            scope = call.task.key if call.task else f"{call.record.agent}/{time.time() // 86400}"
            tag_of = fingerprints.under("placeholder", scope)
            for finding in findings:
                pii_type, canonical = finding.type, finding.canonical
                fingerprint = value_fingerprint(fingerprints, pii_type, canonical)
                placeholder = f"<{pii_type.upper()}_{tag_of(fingerprint)[:10]}>"
                self._placeholders[pii_type, canonical] = placeholder
                sightings[PiiFinding(fingerprint, pii_type, finding.path)] = None
                if pii_type != "secret":
                    self.values[placeholder] = finding.text
        self.sightings = list(sightings) or None
        self.hidden = scan.mask(self._placeholder)

    @property
    def types(self) -> set[str]:
        return {pii_type for pii_type, _ in self._placeholders}

    def for_level(self, level: int) -> bytes:
        if not self.sightings:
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
