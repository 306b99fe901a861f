"""Calls a running gateway's admin port, for the operators' commands."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from typer import Option

from maf_gateway import jsondata
from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json

DEFAULT_URL = "http://127.0.0.1:8081"

Url = Annotated[str, Option(envvar="MAF_ADMIN_URL", help="The gateway's admin port.")]
Token = Annotated[
    str,
    Option(
        envvar="MAF_OPERATOR_TOKEN",
        help="From: maf-gateway token --operator NAME --role ROLE",
        show_default=False,
    ),
]
Reason = Annotated[str | None, Option(help="Goes to the audit.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

_CONNECT_S = 10


@dataclass(frozen=True, repr=False)
class AdminPort:
    url: str
    token: str

    def get(self, *path: str, query: str = "") -> Json:
        return asyncio.run(self._send("GET", path, query, None))

    def post(self, *path: str, **body: Json) -> Json:
        return asyncio.run(self._send("POST", path, "", jsondata.encode(body)))

    def pages(self, name: str, *path: str) -> Iterator[Json]:
        after = ""
        while after is not None:
            page = self.get(*path, query=f"?after={quote(after)}")
            yield from page[name]
            after = page["next"]

    async def _send(
        self, method: str, path: tuple[str, ...], query: str, body: bytes | None
    ) -> Json:
        import aiohttp
        from yarl import URL

        target = "/".join([self.url.rstrip("/"), "admin", *(quote(p, safe="") for p in path)])
        headers = {"Authorization": f"Bearer {self.token.strip()}"}
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_S)
        try:
            url = URL(target + query, encoded=True)
            async with aiohttp.request(
                method, url, data=body, headers=headers, timeout=timeout, allow_redirects=False
            ) as response:
                reply = jsondata.decode(await response.read())
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise SetupError(
                f"No gateway's admin port answered ({type(error).__name__}). Check --url."
            ) from None
        if response.status != 200:
            raise SetupError(printable(f"{reply.get('code')}: {reply.get('detail')}"))
        return reply


def printable(text: str) -> str:
    """An agent wrote some of it, and must not move the cursor, or hide or reorder characters."""
    return "".join(c if c.isprintable() else _escaped(c) for c in text)


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex()
    return "".join(f"\\u{units[at : at + 4]}" for at in range(0, len(units), 4))


def show_json(value: Json) -> None:
    print(printable(jsondata.encode(value).decode()))


def show_row(*cells: object) -> None:
    print(printable("  ".join(str(cell) for cell in cells if cell is not None)))
