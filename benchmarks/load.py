"""A small HTTP load generator: a fixed number of calls over kept-alive loopback connections."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from yarl import URL

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_TIMEOUT_S = 300


@dataclass
class Results:
    errors: list[str] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def add(self, other: Results) -> None:
        self.errors += other.errors
        self.latencies += other.latencies


def post(path: str, headers: dict[str, str], body: bytes) -> bytes:
    lines = {"Host": "localhost", "Content-Type": "application/json", **headers}
    head = "".join(f"{name}: {value}\r\n" for name, value in lines.items())
    return f"POST {path} HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def describe(status: int, body: bytes) -> str:
    return f"{status} {body[:300]!r}"


async def send_all(
    url: str, requests: Iterator[bytes], connections: int, is_right: Callable[[bytes], bool]
) -> Results:
    """A reply counts as an error unless it is a 200 whose body `is_right`."""
    results = Results()

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        for request in requests:
            started = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            body = await reader.readexactly(int(length[1])) if length else b""
            results.latencies.append(time.perf_counter() - started)
            status = int(head.split(maxsplit=2)[1])
            if status != 200 or not is_right(body):
                results.errors.append(describe(status, body))
        writer.close()

    async with asyncio.timeout(_TIMEOUT_S):
        await asyncio.gather(*(client() for _ in range(connections)))
    return results
