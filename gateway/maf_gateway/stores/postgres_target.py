"""Applies libpq's parameters to asyncpg, and refuses those that it cannot honour."""

from __future__ import annotations

import re
import socket
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlencode

import asyncpg

from maf_gateway.stores.postgres_url import PARAMETERS, invalid, parse

_CONNECT_S = 3
_PORT = 5432

_PASSED_ON = (
    *("user", "password", "passfile", "dbname", "krbsrvname", "gsslib"),
    *("sslmode", "sslnegotiation", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
# For these, asyncpg can do only what the listed values ask.
_LIMITED: dict[str, tuple[str, ...]] = {
    "channel_binding": ("disable", "prefer"),
    "gssencmode": ("disable", "prefer"),
    "gssdelegation": ("0",),
    "sslcertmode": ("allow",),
    "sslsni": ("1",),
    "min_protocol_version": ("3.0",),
    "replication": ("0", "false", "off", "no"),
    **dict.fromkeys(("require_auth", "requirepeer", "sslcrldir", "sslkeylogfile"), ()),
    **{name: () for name in PARAMETERS if name.startswith(("oauth_", "scram_"))},
}
_TCP_OPTIONS = {
    "keepalives_idle": "TCP_KEEPIDLE" if hasattr(socket, "TCP_KEEPIDLE") else "TCP_KEEPALIVE",
    "keepalives_interval": "TCP_KEEPINTVL",
    "keepalives_count": "TCP_KEEPCNT",
    "tcp_user_timeout": "TCP_USER_TIMEOUT",
}
_WANTS_PRIMARY = ("any", "primary", "read-write")
_WANTS_STANDBY = ("standby", "read-only", "prefer-standby")


class Host(NamedTuple):
    name: str | None
    """A name, an address or a socket's folder. None stands for the usual local ones."""
    port: int


class Target:
    """The servers that `--postgres` lists, and how to connect to one of them."""

    def __init__(self, text: str) -> None:
        given = parse(text)
        _require_supported(given)
        if given.get("sslrootcert") == "system":
            given |= _system_roots(given)
        self.hosts = _hosts(given)
        self.session_attrs = given.get("target_session_attrs", "any")
        if self.session_attrs not in _WANTS_PRIMARY + _WANTS_STANDBY:
            choices = ", ".join(_WANTS_PRIMARY + _WANTS_STANDBY)
            raise invalid(f"target_session_attrs must be one of {choices}.")
        self.wants_standby = self.session_attrs in _WANTS_STANDBY
        seconds = _integer(given, "connect_timeout", _CONNECT_S)
        self.connect_timeout_s = seconds if seconds > 0 else None
        self._keepalives = _integer(given, "keepalives", 1) != 0
        self._tcp_options = {
            getattr(socket, option): value
            for name, option in _TCP_OPTIONS.items()
            if (value := _integer(given, name, 0)) > 0 and hasattr(socket, option)
        }
        passed_on = {name: given[name] for name in _PASSED_ON if name in given}
        self._dsn = "postgresql://?" + urlencode(passed_on | {"target_session_attrs": "any"})
        self._settings = {k: v for k, v in given.items() if k == "options" or k not in PARAMETERS}
        fallback = given.get("fallback_application_name", "maf-gateway")
        self._settings["application_name"] = given.get("application_name", fallback)

    async def connect(self, host: Host) -> asyncpg.Connection[Any]:
        """The caller sets the deadline, and checks the server's role."""
        db: asyncpg.Connection[Any] = await asyncpg.connect(
            self._dsn,
            host=host.name,
            port=host.port,
            server_settings=self._settings,
        )
        try:
            # asyncpg has no public way to the socket.
            stream = db._transport.get_extra_info("socket")  # type: ignore[attr-defined]
            if stream.family in (socket.AF_INET, socket.AF_INET6):
                stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(self._keepalives))
                for option, value in self._tcp_options.items():
                    stream.setsockopt(socket.IPPROTO_TCP, option, value)
        except BaseException:
            db.terminate()
            raise
        return db


def _require_supported(given: dict[str, str]) -> None:
    for name, allowed in _LIMITED.items():
        if name in given and given[name] not in allowed:
            advice = f"Set it to {' or '.join(allowed)}" if allowed else "Remove it"
            if variable := PARAMETERS[name]:
                advice += f", in {variable} too"
            if name in ("channel_binding", "gssencmode", "require_auth"):
                advice += ", and use sslmode=verify-full to authenticate the server"
            raise invalid(f"the gateway's driver cannot honour {name} as it is set. {advice}.")


def _system_roots(given: dict[str, str]) -> dict[str, str]:
    if given.get("sslmode", "verify-full") != "verify-full":
        raise invalid("sslrootcert=system needs sslmode=verify-full.")
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise invalid("sslrootcert=system found no bundle of certificates. Give a file's path.")
    return {"sslmode": "verify-full", "sslrootcert": bundle}


def _hosts(given: dict[str, str]) -> list[Host]:
    names = given.get("host", "").split(",")
    if "hostaddr" in given:
        addresses = given["hostaddr"].split(",")
        if "host" not in given:
            names = addresses
        elif given.get("sslmode") == "verify-full":
            raise invalid("with sslmode=verify-full, give host or hostaddr but not both.")
        elif len(names) != len(addresses):
            raise invalid("host and hostaddr must list the same number of servers.")
        names = [address or name for address, name in zip(addresses, names, strict=True)]
    ports = [port.strip() or str(_PORT) for port in given.get("port", "").split(",")]
    if len(ports) not in (1, len(names)):
        raise invalid("port must list one port, or one for each host.")
    if not all(port.isdecimal() and 0 < int(port) < 2**16 for port in ports):
        raise invalid("a port must be from 1 to 65535. Percent-encode any / in the password.")
    ports *= len(names) // len(ports)
    return [_host(name.strip(), int(port)) for name, port in zip(names, ports, strict=True)]


def _host(name: str, port: int) -> Host:
    """Unlike libpq, release 0.1.0 took host=NAME:PORT and host=[ADDRESS]."""
    if found := re.fullmatch(r"(?:\[(.+)\]|([^:/]+))(?::(\d+))?", name):
        return Host(found[1] or found[2], int(found[3] or port))
    return Host(name or None, port)


def _integer(given: dict[str, str], name: str, default: int) -> int:
    try:
        if abs(value := int(given.get(name, default))) < 2**31:
            return value
    except ValueError:
        pass
    raise invalid(f"{name} must be a whole number.")
