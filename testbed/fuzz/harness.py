"""A real gateway between a raw client and a raw mock, with what must hold of every exchange."""

from __future__ import annotations

import asyncio
import http.client
import io
import json
import logging
import re
import traceback
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm

from maf_gateway.server import Running, Settings, running
from maf_gateway.stores.opening import Locations
from maf_gateway.upstreams.mcp.pinning import pin_of
from testbed.fuzz.choices import raw

CREDENTIAL = "planted-key-of-the-harness"
PLANTS = ("ines.duarte@example.com", "4539148803436467", "DE89370400440532013000")
REMOTE = {"name": "remote", "inputSchema": {"type": "object"}}
HANG_S = 60
ISSUER_KEY = ec.generate_private_key(ec.SECP256R1())

_LISTING = {"supportedVersions": ["2026-07-28"], "tools": [REMOTE]}


class OracleError(Exception):
    """An oracle failed. The message is the same for each input that fails it in that way."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise OracleError(message)


def origin_of(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if re.search(r"maf_(gateway|pii)/", frame.filename)] or frames
    return " ".join(
        [type(error).__name__, *(f"at {Path(f.filename).name}:{f.lineno}" for f in own[-1:])]
    )


def http_reply(body: str | bytes, kind: str = "application/json", status: str = "200") -> bytes:
    """`kind` may go on with further header lines."""
    head = f"HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Type: {kind}\r\n\r\n"
    return raw(head) + (raw(body) if isinstance(body, str) else body)


class Reply(NamedTuple):
    status: int
    head: bytes
    body: bytes


class _Log(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.tracebacks: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(f"{record.msg} {getattr(record, 'fields', '')}")
        error = record.exc_info[1] if record.exc_info else None
        if error:
            self.tracebacks.append(origin_of(error))


class Harness:
    def __init__(self, folder: Path, hang_s: float | None = HANG_S) -> None:
        self.folder = folder
        self._hang_s = hang_s
        self.url = self.policy = ""
        self.answer: Callable[[bytes], bytes] = lambda _: http_reply("{}")
        """What the mock sends, given a request's body."""
        self.received: list[bytes] = []
        self.kept = b""
        """What the last exchange left in the audit and the log."""
        self.statuses = Counter[int]()
        self._log = _Log()
        self._audited: dict[str, int] = {}
        self._up: Running

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Harness]:
        async with await asyncio.start_server(self._mock, "127.0.0.1", 0) as mock:
            self.url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
            written = Path(__file__).with_name("policy.yaml").read_text()
            self.policy = written.replace("$MOCK", self.url).replace("$PIN", pin_of(REMOTE))
            (file := self.folder / "gateway.yaml").write_text(self.policy)
            key = ECAlgorithm.to_jwk(ISSUER_KEY.public_key(), as_dict=True) | {"kid": "k"}
            (self.folder / "keys.json").write_text(json.dumps({"keys": [key]}))
            own = logging.getLogger("maf_gateway")
            level = own.level
            own.setLevel(logging.INFO)
            logging.root.addHandler(self._log)
            try:
                settings = Settings(file, Locations(self.folder / "state"), drain_s=1)
                async with running(settings) as self._up:
                    yield self
            finally:
                logging.root.removeHandler(self._log)
                own.setLevel(level)

    @property
    def tools(self) -> list[str]:
        return list(self._up.gateway.policies.current.tools)

    def answers(self, reply: bytes) -> None:
        self.answer = lambda _: reply

    async def send(
        self, line: str, body: str | bytes = b"", headers: Mapping[str, str] | None = None
    ) -> Reply:
        """`line` is a method and a target. Whatever they hold, they go to the harness's gateway."""
        data = raw(body) if isinstance(body, str) else body
        fields = {
            "Connection": "close",
            "Content-Length": str(len(data)),
            "Content-Type": "application/json",
            "Host": "localhost",
            "Authorization": f"Bearer {self._up.gateway.tokens.for_agent('bot', 600)}",
            **(headers or {}),
        }
        lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
        head = "".join(re.sub("[\r\n]", "", text) + "\r\n" for text in lines)
        self.received.clear()
        reader, writer = await asyncio.open_connection(
            "127.0.0.1", int(self._up.url.rpartition(":")[2])
        )
        try:
            writer.write(raw(head) + b"\r\n" + data)
            async with asyncio.timeout(self._hang_s):
                answer = await reader.read()
        except TimeoutError:
            raise OracleError("no answer in time") from None
        finally:
            writer.close()
            self.kept = await self._new_records() + raw("".join(self._log.lines))
            self._log.lines.clear()
        self.require_no_traceback()
        reply = _parsed(answer)
        self.statuses[reply.status] += 1
        require(reply.status != 500 or b"MAF-Code" in reply.head, "status 500")
        require(b"ERR765" not in reply.body, "ERR765")
        require(b"scan failed with" not in reply.body, "the scan failed")
        return reply

    def require_no_traceback(self) -> None:
        found, self._log.tracebacks = self._log.tracebacks, []
        require(not found, f"a traceback: {found[:1]}")

    def require_hidden(self, plant: str, reply: Reply | None = None) -> None:
        needle = plant.partition("@")[0].lower().encode()
        places = {"the audit or the log": self.kept}
        if reply:
            places |= {"a header": reply.head, "the agent": reply.body}
        for place, data in places.items():
            require(needle not in data.lower(), f"{plant} reached {place}")

    async def _new_records(self) -> bytes:
        backend, found = self._up.gateway.stores.ledger.backend, []
        for chain in await backend.chains():
            for link in await backend.links(chain, self._audited.get(chain, 0), 10**6):
                self._audited[chain] = link.seq
                found.append(link.body)
        return b"".join(found)

    async def _mock(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"\r\nContent-Length: ([0-9]+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            if head.startswith(b"POST /mcp ") and b"Mcp-Method: tools/call" not in head:
                writer.write(http_reply(json.dumps({"id": id_in(body), "result": _LISTING})))
            else:
                self.received.append(head + body)
                writer.write(self.answer(body))
        writer.close()


def id_in(request: bytes) -> Any:
    return json.loads(request or b"{}").get("id")


class _Recorded(io.BytesIO):
    def makefile(self, _: str) -> _Recorded:
        return self


def _parsed(answer: bytes) -> Reply:
    response = http.client.HTTPResponse(cast(Any, _Recorded(answer)))
    try:
        response.begin()
        return Reply(response.status, answer.partition(b"\r\n\r\n")[0], response.read())
    except (http.client.HTTPException, ConnectionError):
        raise OracleError("the reply is not whole HTTP") from None
