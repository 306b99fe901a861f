"""Arguments that must come from a trusted source."""

from maf_gateway.state.trust.store import TrustedValues
from maf_gateway.state.trust.values import UnlistedValue, named_in, unlisted_values, vouched_by

__all__ = ["TrustedValues", "UnlistedValue", "named_in", "unlisted_values", "vouched_by"]
