"""Posts one message to a gateway's MCP endpoint, for `maf-gateway connect`."""

from __future__ import annotations

import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path

import aiohttp
from yarl import URL

from maf_gateway import jsondata, media
from maf_gateway import mcp_protocol as mcp
from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.events import EventParser

_TIMEOUT = aiohttp.ClientTimeout(connect=10)
_MAY_HAVE_RUN = "The connection to the gateway was lost. The request may have been carried out."


class Failed(Exception):
    """A message got no JSON-RPC reply. The text says why, for the user."""


class Endpoint:
    def __init__(
        self,
        url: str,
        token: str | None,
        token_file: Path | None,
        task: str | None,
        ca: Path | None,
    ) -> None:
        self._url, self._token, self._token_file = _endpoint_url(url), token, token_file
        self.headers = {"Accept": f"{media.JSON}, {media.EVENTS}", "Content-Type": media.JSON}
        """Those of every request."""
        if task:
            self.headers["MAF-Task-Id"] = task
        try:
            self._tls = ssl.create_default_context(cafile=ca) if ca else None
            self._bearer()
        except OSError as error:
            raise SetupError(f"Cannot load --ca-file: {error.strerror}.") from None
        except Failed as error:
            raise SetupError(str(error)) from None

    async def post(
        self, http: aiohttp.ClientSession, body: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[Json]:
        """Gives each message that comes back. Nothing is ever sent twice."""
        try:
            async with http.post(
                self._url,
                data=body,
                headers={**self.headers, **headers, "Authorization": self._bearer()},
                ssl=self._tls or True,
                timeout=_TIMEOUT,
                allow_redirects=False,
            ) as response:
                if session := response.headers.get(mcp.SESSION):
                    self.headers[mcp.SESSION] = session
                if response.content_type == media.EVENTS:
                    parser = EventParser()
                    async for chunk in response.content.iter_any():
                        for event in parser.feed(chunk):
                            yield self._message(response, event["data"])
                elif response.status != 202:
                    yield self._message(response, await response.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Failed(
                f"The gateway at {self._url.origin()} cannot be reached ({type(error).__name__}). "
                "Nothing was sent. Check that it is running."
            ) from None
        except (aiohttp.ClientError, OSError):
            raise Failed(_MAY_HAVE_RUN) from None
        except ValueError:
            raise Failed("The request holds text that cannot go into an HTTP header.") from None

    def _message(self, response: aiohttp.ClientResponse, data: bytes) -> Json:
        value = None
        with suppress(ValueError):
            value = jsondata.decode(data)
        match value:
            case {"jsonrpc": "2.0"}:
                return value
            case {"code": "ERR701", "detail": str(detail)}:
                raise Failed(f"The gateway refused the token (ERR701). {detail}")
            case {"code": str(code), "detail": str(detail)} if response.status != 404:
                raise Failed(f"The gateway refused the request ({code}). {detail}")
        target = response.headers.get("Location", "").partition("?")[0]
        raise Failed(
            f"{self._url.with_query(None)} answered with status {response.status} and no MCP "
            f"message{target and f', and redirects to {target}'}. Check the URL."
        )

    def _bearer(self) -> str:
        try:
            file = self._token_file
            token = (file.read_text(encoding="utf-8-sig") if file else self._token or "").strip()
        except (OSError, UnicodeError) as error:
            raise Failed(f"Cannot read the token's file ({type(error).__name__}).") from None
        if not (token and token.isascii() and token.isprintable()):
            raise Failed(
                "Give an agent's token in MAF_TOKEN or with --token-file. "
                "Make one with: maf-gateway token --agent NAME"
            )
        return f"Bearer {token}"


def _endpoint_url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.user is None:
            path = url.path.rstrip("/").removesuffix("/mcp")
            return url.with_path(f"{path}/mcp", keep_query=True)
    raise SetupError("Give the gateway's URL, such as http://localhost:8080.")
