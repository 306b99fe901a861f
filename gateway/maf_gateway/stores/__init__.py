"""The ledger, which is durable, and the fast state, which may be lost."""

from __future__ import annotations

from dataclasses import dataclass, field

from maf_gateway.clock import Clock
from maf_gateway.keys import Fingerprints, Keyring
from maf_gateway.stores.fast import FastState
from maf_gateway.stores.ledger import Ledger


@dataclass(frozen=True)
class Stores:
    ledger: Ledger
    fast: FastState
    keyring: Keyring
    fingerprints: Fingerprints
    clock: Clock
    down: dict[str, str] = field(default_factory=dict)
    """Each store that fails its health check, with the cause."""
