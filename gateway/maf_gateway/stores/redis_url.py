"""Reads `--redis`: a URL that redis-py takes, or one that lists Sentinels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from redis.asyncio.connection import Connection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from maf_gateway.errors import SetupError

Address = tuple[str, int]

_PORT = 6379
_SENTINEL_PORT = 26379
_SENTINEL_SCHEMES = ("redis+sentinel", "rediss+sentinel")
_SENTINEL_LOGIN = {"sentinel_username": "username", "sentinel_password": "password"}


@dataclass(frozen=True, repr=False)
class RedisUrl:
    addresses: list[Address]
    """The server's address, or the Sentinels' if there is a `service`."""
    options: dict[str, Any]
    service: str | None = None
    sentinel_options: dict[str, Any] = field(default_factory=dict)


def parse(url: str) -> RedisUrl:
    scheme, _, rest = url.partition("://")
    try:
        if scheme.lower() in _SENTINEL_SCHEMES:
            parsed = _parse_sentinel(scheme.partition("+")[0], rest)
        else:
            options: dict[str, Any] = dict(parse_url(url))
            address = options.pop("host", "localhost"), options.pop("port", _PORT)
            parsed = RedisUrl([address], options)
        new_connection(parsed.addresses[0], parsed.options)
    except Exception:
        # The library raises several types, and its messages can quote the password.
        raise SetupError(
            "--redis is not a valid URL. Write redis://USER:PASSWORD@HOST:PORT/DB, or "
            "redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/SERVICE/DB, with rediss for TLS. "
            "Check the names of any parameters, and percent-encode any of @ / : ? # in a password."
        ) from None
    return parsed


def new_connection(address: Address, options: dict[str, Any]) -> Connection:
    """Not yet connected. Its user sets the deadlines."""
    settings: dict[str, Any] = {"socket_timeout": None, "driver_info": None, **options}
    # A command that the client sent again by itself could take a quota twice.
    settings |= {"retry": Retry(NoBackoff(), 0), "protocol": 2}
    settings.pop("max_connections", None)
    if "path" not in settings:
        settings["host"], settings["port"] = address
    connection: Connection = settings.pop("connection_class", Connection)(**settings)
    return connection


def _parse_sentinel(scheme: str, rest: str) -> RedisUrl:
    place, _, query = rest.partition("?")
    authority, _, path = place.partition("/")
    login, _, hosts = authority.rpartition("@")
    service, _, db = path.partition("/")
    members = [urlsplit(f"//{host}") for host in hosts.split(",")]
    addresses = [(member.hostname or "", member.port or _SENTINEL_PORT) for member in members]
    if not (service and all(host for host, _ in addresses)) or "@" in path:
        raise ValueError
    options: dict[str, Any] = dict(parse_url(f"{scheme}://{login}@/{int(db or 0)}?{query}"))
    # One certificate authority covers both, but Sentinels have users of their own.
    sentinel = {k: v for k, v in options.items() if k.startswith(("ssl_", "connection_class"))}
    sentinel |= {to: options.pop(name) for name, to in _SENTINEL_LOGIN.items() if name in options}
    return RedisUrl(addresses, options, unquote(service), sentinel)
