"""Arguments that must come from a trusted source."""

from maf_gateway.controls.trust.values import Doubt, doubts, named_in, vouched_by
from maf_gateway.controls.trust.vouchers import Vouchers

__all__ = ["Doubt", "Vouchers", "doubts", "named_in", "vouched_by"]
