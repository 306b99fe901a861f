"""What the failover tests share."""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from tests.support.lab import eventually

POLICY = """
tools:
  - {name: rated, endpoint: $TOOL/rated, permission_level: 1, rate_limit: {calls_per_minute: 10}}
  - {name: read, endpoint: $TOOL/read, permission_level: 1}
  - {name: pay, endpoint: $TOOL/pay, permission_level: 4}
agents: [{name: bot, level: 5, tools: [rated, read, pay]}]
task: {max_calls: 100000}
"""


async def recovers(gateway):
    """Several tasks, so that every node of a cluster is used. `pytest -s` shows the time taken."""

    async def all_run():
        replies = await asyncio.gather(*(gateway.call("read", task=f"t{n}") for n in range(12)))
        return {reply.code for reply in replies} == {"ok"} and await gateway.is_ready()

    started = time.monotonic()
    await eventually(all_run)
    print(f"[back in {time.monotonic() - started:.1f} s]")


@dataclass
class Address:
    """A load balancer: new connections go to `target`, and open ones stay where they are."""

    target: int
    port: int = 0


@asynccontextmanager
async def one_address(target):
    address, writers = Address(target), []

    async def pipe(reader, writer):
        with suppress(OSError, RuntimeError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def forward(reader, writer):
        writers.append(writer)
        with suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", address.target)
            writers.append(far_writer)
            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))
        writer.close()

    server = await asyncio.start_server(forward, "127.0.0.1", 0)
    address.port = server.sockets[0].getsockname()[1]
    try:
        yield address
    finally:
        server.close()
        for writer in writers:
            writer.close()
