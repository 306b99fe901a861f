-- Runs a batch of fast-state steps in one atomic trip.
-- ARGV[1] is JSON: a list of steps. A step names keys and values by their place in KEYS and ARGV.
local LEASE, COUNT = 0, 1
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local run = {}

-- Gives: the place of the first full quota or 0, then for each quota its use and its wait in ms.
function run.take(ticket, quotas)
  local found = {0}
  for index, quota in ipairs(quotas) do
    local key, used, wait = KEYS[quota[1]], 0, 0
    if quota[2] == LEASE then
      redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
      used = redis.call('ZCARD', key)
      if used > 0 then wait = redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] - now end
    else
      used = tonumber(redis.call('GET', key) or 0)
      if used > 0 then wait = redis.call('PTTL', key) end
    end
    if used >= quota[3] and found[1] == 0 then found[1] = index end
    found[2 * index], found[2 * index + 1] = used, wait
  end
  if found[1] == 0 then
    for _, quota in ipairs(quotas) do
      local key, ms = KEYS[quota[1]], quota[4]
      if quota[2] == LEASE then
        redis.call('ZADD', key, now + ms, ticket)
        if redis.call('PTTL', key) < ms then redis.call('PEXPIRE', key, ms) end
      elseif quota[2] == COUNT then
        redis.call('INCRBY', key, quota[5])
        redis.call('PEXPIRE', key, ms)
      end
    end
  end
  return found
end

function run.give_back(ticket, quotas)
  for _, quota in ipairs(quotas) do
    local key = KEYS[quota[1]]
    if quota[2] == LEASE then
      redis.call('ZREM', key, ticket)
    elseif quota[2] == COUNT then
      local back = math.min(tonumber(redis.call('GET', key) or 0), quota[5])
      if back > 0 then redis.call('DECRBY', key, back) end
    end
  end
  return 0
end

function run.put(key, ms, first, last)
  for at = first, last, 2 do redis.call('HSET', KEYS[key], ARGV[at], ARGV[at + 1]) end
  return redis.call('PEXPIRE', KEYS[key], ms)
end

function run.get(key)
  return redis.call('HGETALL', KEYS[key])
end

-- Beside such a map is a sorted set of its fields, each scored with the map's size after it.
local function size_of(order)
  return tonumber(redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2] or 0)
end

function run.add(key, order, name, most, ms)
  local map, value = KEYS[key], ARGV[name + 1]
  local size = size_of(KEYS[order])
  if redis.call('HEXISTS', map, ARGV[name]) == 0 then
    size = size + #value
    if size > most then return -1 end
    redis.call('HSET', map, ARGV[name], value)
    redis.call('ZADD', KEYS[order], size, ARGV[name])
  end
  redis.call('PEXPIRE', map, ms)
  redis.call('PEXPIRE', KEYS[order], ms)
  return size
end

-- Gives: whether it restarted, whether there is more, the last score, then fields and values.
function run.added_after(key, order, name, after, most)
  local map, order = KEYS[key], KEYS[order]
  local fields, ordered = redis.call('HLEN', map), redis.call('ZCARD', order)
  -- Release 0.1.0 keeps no order, and Redis may evict either key.
  if fields ~= ordered then
    if fields < ordered then redis.call('UNLINK', order) end
    local size = size_of(order)
    for _, field in ipairs(redis.call('HKEYS', map)) do
      local grown = size + redis.call('HSTRLEN', map, field)
      if redis.call('ZADD', order, 'NX', grown, field) == 1 then size = grown end
    end
    if fields > 0 then redis.call('PEXPIRE', order, redis.call('PTTL', map)) end
  end
  local found = {0, 0, after}
  if after > 0 and tonumber(redis.call('ZSCORE', order, ARGV[name])) ~= after then
    found[1], found[3], after = 1, 0, 0
  end
  local scored = redis.call('ZRANGEBYSCORE', order, after + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, 256)
  for at = 1, #scored, 2 do
    found[3] = tonumber(scored[at + 1])
    found[#found + 1] = scored[at]
    found[#found + 1] = redis.call('HGET', map, scored[at]) or ''
    if found[3] - after >= most then break end
  end
  if found[3] < size_of(order) then found[2] = 1 end
  return found
end

function run.append(key, data, keep, ms)
  local tail = string.sub((redis.call('GET', KEYS[key]) or '') .. ARGV[data], -keep)
  redis.call('SET', KEYS[key], tail, 'PX', ms)
  return tail
end

-- The new fields come first, since a map that is left empty loses its expiry. `added_after` gives
-- them their place in the order.
function run.replace(key, order, name, last)
  if redis.call('HEXISTS', KEYS[key], ARGV[name]) == 0 then return 0 end
  local is_kept = false
  for at = name + 1, last, 2 do
    redis.call('HSET', KEYS[key], ARGV[at], ARGV[at + 1])
    is_kept = is_kept or ARGV[at] == ARGV[name]
  end
  if not is_kept then
    redis.call('HDEL', KEYS[key], ARGV[name])
    redis.call('ZREM', KEYS[order], ARGV[name])
  end
  return 1
end

function run.drop(key, order)
  return redis.call('UNLINK', KEYS[key], KEYS[order])
end

local results = {}
for index, step in ipairs(cjson.decode(ARGV[1])) do
  results[index] = run[step[1]](unpack(step, 2))
end
return results
