"""The key behind fingerprints, kept sealed in the ledger.

It outlives MAF_SECRET: were it derived from the secret, a rotation would hide every write claim,
and retries would run twice. Being able to unseal it is also how replicas prove that they agree.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

import msgspec

from maf_gateway.errors import SetupError
from maf_gateway.keys import Fingerprints, Keyring, Unreadable
from maf_gateway.stores.backend import Backend, Entry, Plan, transact
from maf_gateway.stores.chain import HEADS, ROSTER, STARTS

_KEY = "fingerprint-key"


class _Stored(msgspec.Struct):
    key: bytes
    retired: list[str]


def _unseal(keyring: Keyring, sealed: bytes) -> _Stored:
    try:
        return msgspec.msgpack.decode(keyring.unseal(sealed, _KEY), type=_Stored)
    except Unreadable as error:
        raise SetupError(
            f"MAF_SECRET is not the secret that this ledger uses: {error}. Give every gateway "
            "the same MAF_SECRET. To rotate it, list the old one in MAF_OLD_SECRETS."
        ) from None


async def read_fingerprints(backend: Backend, keyring: Keyring) -> Fingerprints:
    sealed = (await backend.get([_KEY])).get(_KEY)
    if sealed is None:
        raise SetupError("No gateway has used this ledger yet. Check --state or --postgres.")
    return Fingerprints(_unseal(keyring, sealed).key)


async def agree_on_secret(backend: Backend, keyring: Keyring) -> Fingerprints:
    """Create the key, or check that it opens. After a rotation, move it to the new secret."""
    lasting = [_KEY, ROSTER]
    for prefix in (STARTS, HEADS):
        lasting += await backend.scan(prefix, "", 100_000)

    def planner(found: Mapping[str, bytes]) -> Plan:
        sealed = found.get(_KEY)
        stored = _unseal(keyring, sealed) if sealed else _Stored(os.urandom(32), [])
        # A replica that lags behind a rotation must not turn it back.
        if sealed and (keyring.is_current(sealed) or keyring.current.id in stored.retired):
            return Plan()
        if sealed:
            stored.retired.append(keyring.key_id(sealed))
        plan = Plan({_KEY: Entry(keyring.seal(msgspec.msgpack.encode(stored), _KEY))})
        for key in found.keys() - {_KEY}:
            try:
                plan.entries[key] = Entry(keyring.seal(keyring.unseal(found[key], key), key))
            except Unreadable:
                continue  # It stays as it is, for `audit verify` to report.
        return plan

    await transact(backend, lasting, planner)
    return await read_fingerprints(backend, keyring)
