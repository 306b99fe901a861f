"""The ledger, for what must never be lost, and fast state, for what may expire."""
