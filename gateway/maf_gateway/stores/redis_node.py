"""One connection to one Redis server, which opens on demand."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from redis import exceptions
from redis.exceptions import RedisError, ResponseError

from maf_gateway.errors import Unavailable
from maf_gateway.stores.redis_url import Address, new_connection

Command = Sequence[Any]

FAILURES = (OSError, RedisError, Unavailable)

_CAUSES = {
    exceptions.AuthenticationError: "the user or password was refused",
    exceptions.BusyLoadingError: "it is loading its data",
    exceptions.MasterDownError: "it is a replica that has lost its primary",
    exceptions.ClusterDownError: "the cluster is down",
    exceptions.OutOfMemoryError: "it is out of memory",
    exceptions.TimeoutError: "no answer in time",
    TimeoutError: "no answer in time",
}


class Node:
    def __init__(self, address: Address, options: dict[str, Any]) -> None:
        self.address = address
        self._connection = new_connection(address, options)
        self._lock = asyncio.Lock()

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """One round trip. An error reply is returned in its command's place."""
        async with self._lock:
            try:
                await self._drop_if_closed()
                packed = self._connection.pack_commands(commands)
                await self._connection.send_packed_command(packed)
                return [await self._reply() for _ in commands]
            except BaseException:
                # A reply that is still on its way would be taken for the next command's.
                await self.close()
                raise

    async def ask(self, *command: Any) -> Any:
        (reply,) = await self.send([command])
        if isinstance(reply, ResponseError):
            raise reply
        return reply

    async def reconnect(self) -> None:
        """The next command looks the name up again, and opens a new connection."""
        async with self._lock:
            await self.close()

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _drop_if_closed(self) -> None:
        try:
            if self._connection.is_connected and await self._connection.can_read():
                await self.close()
        except (OSError, RedisError):
            await self.close()

    async def _reply(self) -> Any:
        try:
            return await self._connection.read_response()
        except ResponseError as error:
            return error


def cause(error: BaseException) -> str:
    """A client's own messages can quote the URL, and a mistyped URL can hold the password."""
    if isinstance(error, Unavailable):
        return str(error)
    for kind, text in _CAUSES.items():
        if isinstance(error, kind):
            return text
    if not isinstance(error, ResponseError):
        return type(error).__name__
    # An error inside a script can come wrapped in a plain ERR.
    if isinstance(error, exceptions.ReadOnlyError) or "READONLY" in str(error):
        return "it is a read-only replica"
    if isinstance(error, exceptions.NoPermissionError) or "ACL failure" in str(error):
        command = re.search(r"run the '([a-z|_-]+)' command", str(error))
        return f"its ACL does not allow {command[1] if command else 'the keys maf:*'}"
    return str(error).partition(" ")[0] if type(error) is ResponseError else type(error).__name__
