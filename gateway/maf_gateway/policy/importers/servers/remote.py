"""The entry of a server that is reached over HTTP."""

from __future__ import annotations

import base64
import re
from dataclasses import replace
from pathlib import PurePath
from typing import Any
from urllib.parse import parse_qsl, unquote

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.servers.config_file import Server
from maf_gateway.policy.importers.servers.values import SecretFiles, has_a_token, is_setting

_URL = re.compile(r"(https?://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)\??([^#]*)(?:#.*)?", re.IGNORECASE)
_SCHEME = re.compile(r"(?:(?:basic|bearer|token) +)?", re.IGNORECASE)
_OF_THE_TRANSPORT = ("accept", "content-type")


def remote_entry(server: Server, secrets: SecretFiles) -> dict[str, Any]:
    def moved(name: str, value: str) -> str:
        scheme = "".join(_SCHEME.findall(value)[:1])
        secret = value.removeprefix(scheme)
        return value if is_setting(name, value) else scheme + secrets.refer_to(name, secret)

    if not (parts := _URL.fullmatch(server.url or "")):
        raise SetupError("Its URL must start with http:// or https://.")
    scheme, login, host, path, query = parts.groups()
    headers = {k: v for k, v in server.headers.items() if k.lower() not in _OF_THE_TRANSPORT}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    steps = (secrets.refer_to("url", s) if has_a_token(s) else s for s in path.split("/"))
    pairs = parse_qsl(query, keep_blank_values=True)
    hidden = {name: moved(name, value) for name, value in pairs if not is_setting(name, value)}
    kept = [pair for pair in query.split("&") if unquote(pair.partition("=")[0]) not in hidden]
    entry = {
        "name": server.name,
        "url": f"{scheme}{host}{'/'.join(steps)}?{'&'.join(kept)}".removesuffix("?"),
        "headers": {name: moved(name, value) for name, value in headers.items()},
        "query": hidden,
    }
    return {key: value for key, value in entry.items() if value}


def without_bridge(server: Server) -> Server:
    """`npx mcp-remote URL` stands in for a URL, in clients that only start commands."""
    words = server.command
    at = next((i for i, w in enumerate(words) if re.fullmatch(r"mcp-remote(@.*)?", w)), None)
    if at is None or PurePath(words[0]).name not in ("npx", "mcp-remote"):
        return server
    headers = {}
    for flag, line in zip(words[at:], words[at + 1 :], strict=False):
        if flag == "--header":
            # The bridge fills these in from its own variables.
            name, _, value = line.partition(":")
            headers[name.strip()] = re.sub(
                r"\$\{env:(\w+)\}", lambda found: server.env.get(found[1], found[0]), value.strip()
            )
    url = next((word for word in words[at:] if _URL.fullmatch(word)), "")
    return replace(server, command=[], env={}, url=url, headers=headers)
