"""Idempotency: a call is claimed in the ledger before it is sent, so that it is sent once.

state      a duplicate                              until
running    waits; is "unknown" if the owner died    the owner settles it
done       gets the first answer                    24 h; without a key, see blind_retries
unknown    gets ERR734                              an operator resolves it
paused     resumes the skill                        it ends
released   runs: nothing happened, or twice is safe
"""

from maf_gateway.state.claims.attempts import Claims
from maf_gateway.state.claims.interruptions import Interruptions
from maf_gateway.state.claims.open_calls import OpenCall, OpenCalls

__all__ = ["Claims", "Interruptions", "OpenCall", "OpenCalls"]
