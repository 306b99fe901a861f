"""Find and mask personal data and secrets in English and Chinese text and JSON."""

from maf_pii.fields import Fields
from maf_pii.known import Known
from maf_pii.masks import PLACEHOLDER, partial
from maf_pii.model import TYPES, Finding, ModelMissing, Overloaded, ScanError, Span
from maf_pii.ner import Ner
from maf_pii.patterns import Pattern
from maf_pii.scanner import Scan, Scanner
from maf_pii.values import canonical

__all__ = [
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
