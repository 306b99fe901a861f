"""Checks everything that a gateway needs, without changing any of it."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from yarl import URL

from maf_gateway import extras
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.identity.key_sets import fetch_keys
from maf_gateway.inspection.finder import Finder
from maf_gateway.keys import SECRET_FILE, Keyring, load_keyring
from maf_gateway.outbound import tunnels
from maf_gateway.outbound.proxy import Address, ProxyFailed
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.model import Policy
from maf_gateway.stores import sqlite_ledger
from maf_gateway.stores.fingerprint_key import read_fingerprints
from maf_gateway.stores.opening import Locations, read_ledger
from maf_gateway.upstreams.sandbox.grants import Grants
from maf_gateway.upstreams.sandbox.jail import Jail
from maf_gateway.upstreams.sandbox.local import has_local_tools
from maf_gateway.upstreams.sandbox.mounts import user_for

_MAX_SKEW_S = 2
_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy")

Verdict = Literal["ok", "warn", "FAIL"]
_Notes = AsyncIterator[tuple[Verdict, str]]


class Finding(NamedTuple):
    verdict: Verdict
    part: str
    text: str


async def diagnose(policy: Path | None, at: Locations) -> list[Finding]:
    doctor = _Doctor(policy, at)
    findings = []
    for part, notes in (
        ("policy", doctor.policy()),
        ("secret", doctor.secret()),
        ("ledger", doctor.ledger()),
        ("fast state", doctor.fast_state()),
        ("names", doctor.name_models()),
        ("proxy", doctor.proxy()),
        ("identity", doctor.issuers()),
        ("sandbox", doctor.sandbox()),
        ("extras", doctor.extras()),
    ):
        try:
            async for verdict, text in notes:
                findings.append(Finding(verdict, part, text))
        except (SetupError, Unavailable) as error:
            findings.append(Finding("FAIL", part, str(error)))
    return findings


@dataclass
class _Doctor:
    path: Path | None
    at: Locations
    loaded: Policy | None = None
    resolved: Policy | None = None
    keyring: Keyring | None = None

    async def policy(self) -> _Notes:
        if self.path is None:
            yield "warn", "Not checked. Pass --policy, or set MAF_POLICY."
            return
        # The other checks need the policy even when its credentials are not set.
        self.loaded = load_policy(self.path, resolve=False)
        self.resolved = load_policy(self.path)
        yield "ok", f"It loads, with its credentials. Tools: {len(self.loaded.tools)}."
        for warning in self.loaded.warnings:
            yield "warn", str(warning)

    async def secret(self) -> _Notes:
        file = self.at.state / SECRET_FILE
        given = "MAF_SECRET" in os.environ
        if not given and self.at.postgres:
            yield "warn", "Replicas need one secret. Set MAF_SECRET on each: openssl rand -hex 32"
        if not given and not file.exists():
            yield "ok", f"There is none yet; the gateway will create {file}."
            return
        self.keyring = load_keyring(self.at.state, create=False)
        source = "MAF_SECRET" if given else file
        yield "ok", f"From {source}, with key id {self.keyring.current.id}."
        if not given and file.stat().st_mode & 0o077:
            yield "warn", f"Others can read it. Run: chmod 600 {file}"

    async def ledger(self) -> _Notes:
        if url := self.at.postgres:
            extras.require_extra("cluster", "--postgres")
            from maf_gateway.stores import postgres, postgres_ledger, postgres_primary

            database, migrations = postgres_primary.Database(url), postgres_ledger.MIGRATIONS
            version = await postgres.prepare_schema(database, migrations, migrate=False)
            yield (
                "ok",
                "PostgreSQL answers." + " The gateway will create its tables." * (not version),
            )
            with suppress(Unavailable):  # A managed server may not show its standbys.
                if await postgres.has_only_async_standbys(database):
                    advice = "a failover could repeat a write. Set synchronous_standby_names."
                    yield "warn", f"No standby is synchronous, so {advice}"
            if not version:
                return
            clocked = postgres_ledger.PostgresLedger(database)
            skew = abs(await clocked.clock() - time.time())
            await clocked.close()
            if skew > _MAX_SKEW_S:
                yield "warn", f"Its clock is {skew:.0f} s from this machine's. Run NTP on both."
        else:
            _require_writable(self.at.state)
            yield "ok", f"SQLite in {self.at.state}, for one gateway."
            if not (self.at.state / sqlite_ledger.FILE).exists():
                return
        async with read_ledger(self.at) as backend:
            if self.keyring is None:
                raise SetupError("It is in use with a secret. Set MAF_SECRET to that secret.")
            await read_fingerprints(backend, self.keyring)
        yield "ok", "The secret opens it."

    async def fast_state(self) -> _Notes:
        if bool(self.at.redis) != bool(self.at.postgres):
            yield "warn", "This allows one gateway. Replicas need both --redis and --postgres."
        if not self.at.redis:
            _require_writable(self.at.state)
            yield "ok", f"Memory and SQLite in {self.at.state}."
            return
        extras.require_extra("cluster", "--redis")
        from maf_gateway.stores import redis_health
        from maf_gateway.stores.redis_link import RedisLink
        from maf_gateway.stores.shared import require_redis_format

        link = await RedisLink.open(self.at.redis)
        try:
            await require_redis_format(link)
            kind = "Redis Cluster" if link.is_cluster else "Redis"
            yield "ok", f"{kind} answers{', through Sentinel' * link.has_sentinels}."
            if await redis_health.is_replica(link):
                yield "FAIL", "It is a replica. Point --redis at the primary, or at Sentinels."
            if denied := await redis_health.denied_commands(link):
                yield "FAIL", f"Its ACL must also allow: +{' +'.join(denied)}"
            if await redis_health.evicts_keys(link):
                yield "warn", "A full Redis would drop limits. Set maxmemory-policy noeviction."
        finally:
            await link.close()

    async def name_models(self) -> _Notes:
        if self.loaded and self.loaded.ner_models:
            finder = Finder()
            finder.prepare(self.loaded)
            finder.close()
            yield "ok", f"These models load: {', '.join(self.loaded.ner_models.values())}."
        elif self.loaded:
            yield "ok", "Rules alone. To find names in prose too, set pii.ner in the policy."

    async def proxy(self) -> _Notes:
        if self.resolved is None:
            return
        if (proxy := self.resolved.outbound_proxy) is None:
            if ignored := sorted(n for n in _PROXY_VARIABLES if os.environ.get(n)):
                advice = f"To use it, set outbound_proxy: {{url: '${{env:{ignored[0]}}}'}}."
                yield "ok", f"None. {ignored[0]} is set, and is ignored. {advice}"
            return
        address = proxy.address()
        if failure := await _try_proxy(address, None):
            yield "FAIL", f"{address.url}: {failure}. Check outbound_proxy.url."
            return
        yield "ok", f"{address.url} takes connections."
        # A tunnel shows that the proxy allows a host, and sends that host no request.
        runners = (tool.runs for tool in self.resolved.upstreams)
        origins = sorted({URL(runs.origin) for runs in runners if isinstance(runs, Endpoint)})
        hosts = [url for url in origins if url.scheme == "https" and proxy.address_for(url)]
        failures = await asyncio.gather(*(_try_proxy(address, url) for url in hosts))
        for url, failure in zip(hosts, failures, strict=True):
            if failure:
                yield "FAIL", f"No tunnel to {url}: {failure}."
            else:
                yield "ok", f"It opens a tunnel to {url}."

    async def issuers(self) -> _Notes:
        if self.resolved is None:
            return
        for name, issuer in self.resolved.issuers.items():
            try:
                keys = await fetch_keys(issuer, self.resolved.outbound_proxy)
            except Unavailable as error:
                yield "FAIL", f"No keys from {name}: {error}. Check its URL, tls and headers."
            else:
                yield "ok" if keys else "FAIL", f"Signing keys of {name}: {len({*keys.values()})}."

    async def sandbox(self) -> _Notes:
        if (error := Jail(Grants(self.at.state)).error()) is None:
            yield "ok", "bubblewrap works."
        elif self.loaded and has_local_tools(self.loaded):
            yield "FAIL", f"Local tools will be refused: {error}"
        else:
            yield "ok", f"None is needed. For local tools: {error}"
        if not (self.path and (policy := self.resolved or self.loaded)):
            return
        grants = Grants.of(policy, self.at.state, [self.path])
        for paths in grants.servers:
            if errors := grants.errors(paths):
                yield "FAIL", "\n".join(errors)
            elif os.geteuid() == 0 and user_for(paths).uid == 0:
                advice = "Give its folders to another user, or run the gateway as one."
                yield "warn", f"The MCP server '{paths.server}' runs with root's user id. {advice}"

    async def extras(self) -> _Notes:
        for extra in extras.MODULES:
            if extras.is_installed(extra):
                yield "ok", f"'{extra}' is installed."
            else:
                yield "ok", f"'{extra}' is not installed. For it: {extras.install_command(extra)}."


async def _try_proxy(address: Address, tunnel_to: URL | None) -> ProxyFailed | None:
    try:
        _, writer = await tunnels.connect(address, tunnel_to)
    except ProxyFailed as failure:
        return failure
    writer.close()
    return None


def _require_writable(state: Path) -> None:
    nearest = next(path for path in (state.absolute(), *state.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise SetupError(f"Cannot write in {nearest}. Point --state at a folder of your own.")
