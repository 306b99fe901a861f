"""The connections and stores that runs share. They stay open while any run uses them."""

from __future__ import annotations

import os
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import aiohttp

from maf.agent.gateway_client import GatewayClient
from maf.errors import ConfigError
from maf.settings import http_url

if TYPE_CHECKING:
    from maf.agent.models.provider import Providers
    from maf.stores.keys import Keys
    from maf.stores.sqlite import Database
    from maf.stores.state import Backend, StoredValue
    from maf.traces.store import TraceStore

_T = TypeVar("_T")

DEFAULT_GATEWAY = "http://127.0.0.1:8080"

_CONNECT_S = 10


@dataclass(repr=False)
class Runtime:
    """A reference-counted handle on `Resources`. Unset fields fall back to the environment."""

    gateway_url: str | None = None
    token: str | None = None
    state_store: str | None = None
    trace_store: str | None = None
    _users: int = field(default=0, init=False)
    _open: Resources | None = field(default=None, init=False)

    async def __aenter__(self) -> Resources:
        self._open = self._open or Resources(self)
        self._users += 1
        return self._open

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users and (resources := self._open):
            self._open = None
            await resources.closing.aclose()


def _token_from_file() -> str:
    """Read the token for each run, because Kubernetes rotates a pod's token before it expires."""
    if not (file := os.environ.get("MAF_TOKEN_FILE")):
        return ""
    try:
        return Path(file).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise ConfigError(f"Cannot read MAF_TOKEN_FILE, {file}: {error.strerror}.") from None


class Resources:
    """Connections and stores. Each is imported and opened on first use."""

    def __init__(self, given: Runtime) -> None:
        self.given = given
        self.folder = Path(os.environ.get("MAF_STATE") or ".maf", "kernel").absolute()
        self.closing = AsyncExitStack()

    def gateway(self, token: str | None = None) -> GatewayClient:
        url = self.given.gateway_url or os.environ.get("MAF_GATEWAY_URL") or DEFAULT_GATEWAY
        token = (
            token or self.given.token or os.environ.get("MAF_TOKEN") or _token_from_file()
        ).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ConfigError(
                "Pass token=, or set MAF_TOKEN. Make one with: maf-gateway token --agent NAME"
            )
        try:
            return GatewayClient(self._http, http_url(url).removesuffix("/v1"), token)
        except ConfigError as error:
            raise ConfigError(f"gateway_url, or MAF_GATEWAY_URL: {error}") from None

    def stored(self, value_type: type[_T], kind: str, *names: str) -> StoredValue[_T]:
        from maf.stores.state import StoredValue

        return StoredValue(
            self.state, self.keys, value_type, f"{self.prefix(kind)}{self.keys.digest(*names)}"
        )

    def prefix(self, kind: str) -> str:
        """Return a key prefix derived from the secret, so that kernels can share one store."""
        return f"{self.keys.digest()[:8]}:{kind}:"

    @cached_property
    def keys(self) -> Keys:
        from maf.stores.keys import Keys

        return Keys.load(self.folder)

    @cached_property
    def state(self) -> Backend:
        from maf.stores.state import open_state

        backend = open_state(
            self.given.state_store or os.environ.get("MAF_STATE_STORE"), self.folder
        )
        self.closing.push_async_callback(backend.close)
        return backend

    @cached_property
    def traces(self) -> TraceStore:
        from maf.traces.store import open_traces

        store = open_traces(
            self.given.trace_store or os.environ.get("MAF_TRACE_STORE"), self.folder
        )
        self.closing.push_async_callback(store.close)
        return store

    @cached_property
    def providers(self) -> Providers:
        from maf.agent.models.provider import Providers

        providers = Providers()
        self.closing.push_async_callback(providers.close)
        return providers

    @cached_property
    def memory_file(self) -> Database:
        from maf.memory.sqlite_memory import open_memory

        database = open_memory(self.folder / "memory.sqlite3")
        self.closing.push_async_callback(database.close)
        return database

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        # There is no connection limit, because each long poll for an approval holds a connection.
        http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
        )
        self.closing.push_async_callback(http.close)
        return http
