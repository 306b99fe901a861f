"""Reads `--postgres` as libpq would: a URL or keyword/value pairs, a service, and PG* variables."""

from __future__ import annotations

import configparser
import os
import re
from pathlib import Path
from urllib.parse import unquote, unquote_plus

from maf_gateway.errors import SetupError

# Each of libpq's parameters, with the variable that gives its default.
PARAMETERS: dict[str, str | None] = {
    "dbname": "PGDATABASE",
    "application_name": "PGAPPNAME",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    **{
        name: "PG" + name.replace("_", "").upper()
        for name in (
            *("host", "hostaddr", "port", "user", "password", "passfile", "service", "options"),
            *("target_session_attrs", "load_balance_hosts", "client_encoding"),
            *("min_protocol_version", "max_protocol_version"),
            *("sslmode", "sslnegotiation", "sslcert", "sslkey", "sslcertmode", "sslrootcert"),
            *("sslcrl", "sslcrldir", "sslsni", "sslcompression", "requiressl"),
            *("ssl_min_protocol_version", "ssl_max_protocol_version"),
            *("channel_binding", "require_auth", "requirepeer"),
            *("gssencmode", "gsslib", "gssdelegation", "krbsrvname"),
        )
    },
    **dict.fromkeys(("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count")),
    **dict.fromkeys(("tcp_user_timeout", "fallback_application_name", "replication")),
    **dict.fromkeys(("sslpassword", "sslkeylogfile", "scram_client_key", "scram_server_key")),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope")),
}

_URL = re.compile(
    r"(?i:postgres(?:ql)?)://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<dbname>[^?]*))?(?:\?(?P<query>.*))?",
    re.DOTALL,
)
_HOST = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<name>[^:\[\]]*))(?::(?P<port>\d*))?")
_PAIR = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:\\.|[^\\'])*)'|(?!')((?:\\.|[^\\\s])*))\s*", re.DOTALL)
_NAME = re.compile(r"[\w.-]+")
# The server would refuse a misspelling of one of these only after the password had been sent.
_ABOUT_SECURITY = re.compile(r"ssl|tls|gss|channel|require|pass|pwd", re.IGNORECASE)


def invalid(problem: str) -> SetupError:
    """`problem` must quote no value, since a stray delimiter makes a value of a password."""
    return SetupError(f"--postgres is not valid: {problem}")


def parse(text: str) -> dict[str, str]:
    """Returns libpq's parameters, and from a URL also any settings for the server."""
    given = _from_url(text) if re.match(r"[\w+]+://", text) else _from_pairs(text)
    if given.get("requiressl") == "1":
        given.setdefault("sslmode", "require")
    defaults = {name: os.environ.get(variable or "", "") for name, variable in PARAMETERS.items()}
    if service := given.get("service") or defaults["service"]:
        defaults |= _from_service(service)
    if defaults["requiressl"] == "1":
        defaults["sslmode"] = defaults["sslmode"] or "require"
    return {name: value for part in (defaults, given) for name, value in part.items() if value}


def _malformed() -> SetupError:
    return invalid(
        "write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any of @ / : ? # "
        "in the password; or write host=HOST dbname=DATABASE, and quote a value that has spaces."
    )


def _from_url(text: str) -> dict[str, str]:
    if not (url := _URL.fullmatch(text)):
        raise _malformed()
    # With no login, a later @ most likely ends a password that holds a /.
    stray_login = url["user"] is None
    if stray_login and "@" in (url["dbname"] or ""):
        raise _malformed()
    found = {name: unquote(url[name] or "") for name in ("user", "password", "dbname")}
    hosts, ports = [], []
    for spec in url["hosts"].split(","):
        if not (host := _HOST.fullmatch(spec)):
            raise _malformed()
        hosts.append(unquote(host["v6"] or host["name"]))
        ports.append(host["port"] or "")
    found |= {"host": ",".join(hosts), "port": ",".join(ports) if any(ports) else ""}
    query, previous = url["query"] or "", ""
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        name = unquote(name)
        if not (equals and _NAME.fullmatch(name)):
            raise _malformed()
        if (name, value) == ("ssl", "true"):
            name, value = "sslmode", "require"
        name = "dbname" if name == "database" else name
        if name not in PARAMETERS:
            if stray_login and "@" in query[query.index(pair) :]:
                raise _malformed()
            if _ABOUT_SECURITY.match(name):
                raise _unknown(name, previous)
        # A + is itself to libpq. In settings for the server it has always been a space here.
        is_setting = name == "options" or name not in PARAMETERS
        found[name], previous = (unquote_plus if is_setting else unquote)(value), name
    return found


def _from_pairs(text: str) -> dict[str, str]:
    found, at, previous = {}, 0, ""
    while at < len(text):
        if not (pair := _PAIR.match(text, at)):
            raise _malformed()
        if pair[1] not in PARAMETERS:
            raise _unknown(pair[1], previous)
        found[pair[1]] = re.sub(r"\\(.)", r"\1", pair[2] or pair[3] or "", flags=re.DOTALL)
        at, previous = pair.end(), pair[1] if pair[2] is None else ""
    return found


def _unknown(name: str, previous: str) -> SetupError:
    if previous.endswith("password"):
        return invalid(
            f"the parameter after {previous} is unknown. If it is part of the {previous}, quote "
            f"or percent-encode that. Otherwise put the {previous} last."
        )
    return invalid(f"the parameter {name} is unknown.")


def _from_service(service: str) -> dict[str, str]:
    files = [os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf")]  # noqa: PTH111
    if folder := os.environ.get("PGSYSCONFDIR"):
        files.append(str(Path(folder, "pg_service.conf")))
    for file in files:
        services = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            services.read(file, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            raise invalid(f"the service file {file} is malformed.") from None
        if services.has_section(service):
            if unknown := services[service].keys() - PARAMETERS.keys():
                raise invalid(f"the parameter {min(unknown)} in {file} is unknown.")
            return dict(services[service])
    raise invalid(f"its service is not in {' or '.join(files)}.")
