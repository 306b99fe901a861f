"""Erases a value from the fast state: vaults, masked reads and trusted values."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from maf_gateway.admin.erasure.matching import Matcher
from maf_gateway.admin.erasure.report import Report
from maf_gateway.audit.record import value_fingerprint
from maf_gateway.keys import Unreadable
from maf_gateway.state import issued_values, reads, vault
from maf_gateway.state.trust import store as trusted
from maf_gateway.stores import Stores
from maf_gateway.values.spellings import given_as, sought_as

_Edit = Callable[[str, str, bytes], Mapping[str, bytes] | None]
"""From a map's key and a field to the fields that replace it, or to None if it can stay."""


@dataclass
class FastStateEraser:
    stores: Stores
    matcher: Matcher
    report: Report
    types: Collection[str]
    is_plan: bool

    def __post_init__(self) -> None:
        spellings = (*given_as(self.matcher.value), *sought_as(self.matcher.value, is_id=False))
        as_trusted = (value_fingerprint(self.stores.fingerprints, *one) for one in spellings)
        self._fingerprints = {*as_trusted, *map(self.matcher.fingerprint, self.types)}

    async def run(self) -> None:
        found = self.report.found
        found.vault_entries = await self._each("{task:*}:vault", self._vault_entry)
        found.masked_reads = await self._each("{read:*}", self._read)
        found.masked_reads += await self._each("{issued:*}", self._issued_value)
        found.trusted_values = await self._each("{task:*}:vouchers", self._trusted_values)

    async def _each(self, pattern: str, edit: _Edit) -> int:
        fast, count = self.stores.fast, 0
        async for key in fast.keys(pattern):
            edits = await asyncio.to_thread(self._edits, key, await fast.get(key), edit)
            count += len(edits)
            for name, fields in () if self.is_plan else edits.items():
                await fast.replace(key, name, fields)
        return count

    def _edits(
        self, key: str, fields: Mapping[str, bytes], edit: _Edit
    ) -> dict[str, Mapping[str, bytes]]:
        edits = {}
        for name, stored in fields.items():
            try:
                if (new := edit(key, name, stored)) is not None:
                    edits[name] = new
            except Unreadable:
                self.report.unreadable += 1
        return edits

    def _vault_entry(self, key: str, _: str, sealed: bytes) -> Mapping[str, bytes] | None:
        """Other people's values, which are sealed with it, stay."""
        keyring, is_value = self.stores.keyring, self.matcher.is_value
        values = vault.opened(keyring, key, sealed)
        kept = {k: text for k, text in values.items() if not is_value(vault.type_of(k), text)}
        if len(kept) == len(values):
            return None
        return dict([vault.entry(keyring, key, kept)]) if kept else {}

    def _read(self, key: str, _: str, sealed: bytes) -> Mapping[str, bytes] | None:
        read, matcher = reads.opened(self.stores.keyring, key, sealed), self.matcher
        holds = read and (
            matcher.has_placeholder(read.masked, read.scope)
            or matcher.is_in_json(read.original)
            or matcher.is_in(read.other_arguments)
        )
        return {} if holds else None

    def _issued_value(self, key: str, _: str, sealed: bytes) -> Mapping[str, bytes] | None:
        issued, matcher = issued_values.opened(self.stores.keyring, key, sealed), self.matcher
        holds = issued and (
            matcher.is_in_json(issued.value)
            or any(matcher.is_value(vault.type_of(k), text) for k, text in issued.masked.items())
        )
        return {} if holds else None

    def _trusted_values(self, _: str, name: str, packed: bytes) -> Mapping[str, bytes] | None:
        said = packed.decode().split()
        kept = [fingerprint for fingerprint in said if fingerprint not in self._fingerprints]
        if len(kept) == len(said):
            return None
        return dict([trusted.entry(name.rpartition("/")[0], kept)]) if kept else {}
