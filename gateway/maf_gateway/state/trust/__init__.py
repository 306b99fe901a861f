"""Arguments that must come from a trusted source."""

from maf_gateway.state.trust.store import TrustedValues, conditions
from maf_gateway.state.trust.values import (
    UnlistedValue,
    named_in,
    spellings_of,
    unlisted_values,
    values_at,
    vouched_by,
)

__all__ = [
    "TrustedValues",
    "UnlistedValue",
    "conditions",
    "named_in",
    "spellings_of",
    "unlisted_values",
    "values_at",
    "vouched_by",
]
