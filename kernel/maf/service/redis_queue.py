"""The queue on Redis Streams: one stream for each priority, and one consumer group."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Any

from maf.agent.runtime import Resources
from maf.agent.scope import new_id
from maf.service.queues import Delivery
from maf.stores.redis_state import PREFIX, RedisState, redis_call
from maf.workflows.tasks.job import LEASE_S
from maf.workflows.tasks.record import PRIORITIES, Priority

MAX_DEAD_LETTERS = 10_000

_GROUP = "workers"
_NOW = "local clock = redis.call('TIME'); local now = clock[1] * 1000 + math.floor(clock[2] / 1000)"
_PUT = _NOW + "\nreturn redis.call('ZADD', KEYS[1], 'LT', now + ARGV[1], ARGV[2])"

# KEYS: the schedule, then the streams by priority. ARGV: consumer, most, idle ms.
_TAKE = (
    _NOW
    + f"""
for _, due in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', now, 'LIMIT', 0, 1000)) do
  redis.call('XADD', KEYS[due:sub(1, 1) + 2], '*', 'task', due:sub(2))
  redis.call('ZREM', KEYS[1], due)
end
local taken = {{}}
local function add(rank, entries)
  for _, entry in ipairs(entries) do
    if entry then table.insert(taken, {{rank, entry[1], entry[2][2]}}) end
  end
end
for rank = 0, #KEYS - 2 do
  local stream = KEYS[rank + 2]
  redis.pcall('XGROUP', 'CREATE', stream, '{_GROUP}', '0', 'MKSTREAM')
  local room = ARGV[2] - #taken
  if room > 0 then
    local stale = redis.call('XPENDING', stream, '{_GROUP}', 'IDLE', ARGV[3], '-', '+', room)
    for _, entry in ipairs(stale) do
      add(rank, redis.call('XCLAIM', stream, '{_GROUP}', ARGV[1], 0, entry[1]))
    end
  end
  room = ARGV[2] - #taken
  local new = room > 0 and redis.call(
    'XREADGROUP', 'GROUP', '{_GROUP}', ARGV[1], 'COUNT', room, 'STREAMS', stream, '>')
  if new then add(rank, new[1][2]) end
end
return taken
"""
)
_ACK = (
    f"redis.call('XACK', KEYS[1], '{_GROUP}', ARGV[1]); return redis.call('XDEL', KEYS[1], ARGV[1])"
)


class RedisQueue:
    def __init__(self, resources: Resources) -> None:
        assert isinstance(resources.state, RedisState)
        self._redis = resources.state.client
        # One script takes from all of the queue's keys, so a cluster must keep them in one slot.
        self._prefix = PREFIX + resources.prefix(
            "{queue}" if resources.state.is_cluster else "queue"
        )
        self._consumer = new_id()

    def _run(self, script: str, names: Sequence[str], *values: object) -> Awaitable[Any]:
        keys = (self._prefix + name for name in names)
        return redis_call(self._redis.eval(script, len(names), *keys, *values))

    async def put(self, task_id: str, priority: Priority, delay_s: float = 0) -> None:
        member = f"{PRIORITIES.index(priority)}{task_id}"
        await self._run(_PUT, ["schedule"], int(delay_s * 1000), member)

    async def take(self, limit: int) -> list[Delivery]:
        names = ("schedule", *PRIORITIES)
        taken = await self._run(_TAKE, names, self._consumer, limit, LEASE_S * 1000)
        return [
            Delivery(task.decode(), PRIORITIES[rank], entry.decode()) for rank, entry, task in taken
        ]

    async def extend(self, deliveries: Sequence[Delivery]) -> None:
        for priority in {delivery.priority for delivery in deliveries}:
            ids: list[Any] = [d.receipt for d in deliveries if d.priority == priority]
            stream = self._prefix + priority
            await redis_call(
                self._redis.xclaim(stream, _GROUP, self._consumer, 0, ids, justid=True)
            )

    async def ack(self, delivery: Delivery) -> None:
        await self._run(_ACK, [delivery.priority], delivery.receipt)

    async def dead_letter(self, delivery: Delivery, cause: str) -> None:
        await redis_call(
            self._redis.xadd(
                self._prefix + "dead",
                {"task": delivery.task_id, "cause": cause},
                maxlen=MAX_DEAD_LETTERS,
            )
        )
