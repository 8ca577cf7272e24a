-- Forget a parked task.
--
-- KEYS     the first four of park.lua; and its fifth too, if the task may be parked again
-- ARGV     ticket

local bytes = (tonumber(redis.call('GET', KEYS[3])) or 0) - redis.call('HSTRLEN', KEYS[2], ARGV[1])
-- A removal comes first: Redis at maxmemory refuses a script only if its first write could add memory.
local was_parked = redis.call('HDEL', KEYS[1], ARGV[1]) == 1
redis.call('SREM', KEYS[4], ARGV[1])
if not was_parked then
  return
end
redis.call('HDEL', KEYS[2], ARGV[1])
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('DEL', KEYS[3])
else
  redis.call('SET', KEYS[3], math.max(0, bytes))
end
if KEYS[5] then
  redis.call('DEL', KEYS[5])
end
