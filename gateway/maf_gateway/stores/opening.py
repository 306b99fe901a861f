"""Chooses and opens the stores."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.keys import Fingerprints, Keyring
from maf_gateway.stores import sqlite_ledger
from maf_gateway.stores.backend import Backend
from maf_gateway.stores.fast import FastState
from maf_gateway.stores.fingerprint_key import agree_on_secret
from maf_gateway.stores.ledger import Ledger
from maf_gateway.stores.sqlite import lock_folder
from maf_gateway.stores.sqlite_fast import SqliteFastState


@dataclass(frozen=True, repr=False)
class Locations:
    state: Path


@dataclass(frozen=True)
class Stores:
    ledger: Ledger
    fast: FastState
    keyring: Keyring
    fingerprints: Fingerprints


@asynccontextmanager
async def open_stores(at: Locations, keyring: Keyring) -> AsyncIterator[Stores]:
    """For a gateway: creates and migrates them."""
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_folder(at.state))
        ledger = Ledger(sqlite_ledger.SqliteLedger(at.state), keyring)
        stack.push_async_callback(ledger.close)
        fast = SqliteFastState(at.state)
        stack.push_async_callback(fast.close)
        yield Stores(ledger, fast, keyring, await agree_on_secret(ledger.backend, keyring))


@asynccontextmanager
async def read_ledger(at: Locations) -> AsyncIterator[Backend]:
    """For a command that only reads, beside a running gateway or without one."""
    if not (at.state / sqlite_ledger.FILE).exists():
        raise SetupError(f"There is no ledger in {at.state}. Pass the gateway's --state folder.")
    backend = sqlite_ledger.SqliteLedger(at.state, migrate=False)
    try:
        yield backend
    finally:
        await backend.close()
