"""Arguments that must come from a trusted source."""

from maf_gateway.state.trust.store import TrustedValues
from maf_gateway.state.trust.values import UnlistedValue, doubts, named_in, vouched_by

__all__ = ["TrustedValues", "UnlistedValue", "doubts", "named_in", "vouched_by"]
