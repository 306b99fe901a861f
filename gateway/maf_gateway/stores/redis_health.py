"""What `doctor` asks of Redis. A server that keeps an answer to itself passes."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib import resources

from maf_gateway.errors import Unavailable
from maf_gateway.stores.redis_link import RedisLink

_KEY = "maf:doctor"
# The check refuses a wrong number of arguments, so each number is tried. It needs Redis 7.
_DENIED = """
local denied = {}
for _, name in ipairs(redis.acl_check_cmd and ARGV or {}) do
  local words = {name}
  for _ = 1, 5 do
    local fits, allowed = pcall(redis.acl_check_cmd, unpack(words))
    if fits then
      if not allowed then table.insert(denied, name) end
      break
    end
    table.insert(words, KEYS[1])
  end
end
return denied
"""


def needed_commands() -> list[str]:
    """All that a gateway runs on a single server's database 0."""
    script = resources.files(__package__).joinpath("redis_steps.lua").read_text(encoding="utf-8")
    in_script = re.findall(r"redis\.p?call\('(\w+)'", script)
    return sorted({"eval", "evalsha", "get", "scan", "set", "unlink", *map(str.lower, in_script)})


async def denied_commands(link: RedisLink) -> list[str]:
    scripted = [name for name in needed_commands() if not name.startswith("eval")]
    return [name.decode() for name in await link.ask("EVAL", _DENIED, 1, _KEY, *scripted, key=_KEY)]


async def is_replica(link: RedisLink) -> bool:
    with suppress(Unavailable):
        return b"replica" in await link.ask("HELLO", 2)
    return False


async def evicts_keys(link: RedisLink) -> bool:
    with suppress(Unavailable):
        memory = await link.ask("INFO", "memory")
        return bool(re.search(rb"maxmemory:[1-9]", memory)) and b":noeviction" not in memory
    return False
