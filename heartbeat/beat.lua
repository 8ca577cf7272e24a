-- Store one pod's heartbeat, and hand back its findings.
--
-- KEYS[1]  heartbeats      hash: pod id -> heartbeat
-- KEYS[2]  seen            sorted set: pod id, scored by Redis's own clock
-- KEYS[3]  findings        hash: pod id -> findings
-- KEYS[4]  findings-fresh  exists while an aggregator keeps the findings up to date
-- KEYS[5]  unchanged       hash: pod id -> "NOW THEN", if at NOW the heartbeat stored at THEN still held
-- ARGV     pod id; the heartbeat, or nothing; seconds for the keys to live; with no heartbeat, THEN
-- Returns  the findings; or 0 if no heartbeat was given, and none is stored

local time = redis.call('TIME')
local now = string.format('%d.%06d', time[1], time[2])
if ARGV[2] ~= '' then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
elseif redis.call('HGET', KEYS[1], ARGV[1]) then
  redis.call('HSET', KEYS[5], ARGV[1], now .. ' ' .. ARGV[4])
  redis.call('EXPIRE', KEYS[5], ARGV[3])
else
  return 0
end
redis.call('ZADD', KEYS[2], now, ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3])
redis.call('EXPIRE', KEYS[2], ARGV[3])

if redis.call('EXISTS', KEYS[4]) == 1 then
  return redis.call('HGET', KEYS[3], ARGV[1])
end
