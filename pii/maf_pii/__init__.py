"""Find and mask personal data and secrets in English and Chinese text and JSON."""

from maf_pii.canonical_forms import canonical
from maf_pii.findings import (
    OPTIONAL_TYPES,
    TYPES,
    Finding,
    ModelMissing,
    Overloaded,
    ScanError,
    Span,
)
from maf_pii.masks import PLACEHOLDER, partial
from maf_pii.ner.batching import Ner
from maf_pii.rules.custom import Pattern
from maf_pii.scan.fields import Fields
from maf_pii.scan.known import Known
from maf_pii.scan.scanner import Scan, Scanner

__all__ = [
    "OPTIONAL_TYPES",
    "PLACEHOLDER",
    "TYPES",
    "Fields",
    "Finding",
    "Known",
    "ModelMissing",
    "Ner",
    "Overloaded",
    "Pattern",
    "Scan",
    "ScanError",
    "Scanner",
    "Span",
    "canonical",
    "partial",
]
