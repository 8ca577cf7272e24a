-- Read, restore or discard a held task, but only while it is the delivery that a dead worker had.
--
-- KEYS[1]  unacked        hash: delivery tag -> [message, exchange, routing key]
-- KEYS[2]  unacked_index  sorted set: delivery tag, scored by delivery time
-- KEYS[3]  to restore: the list
-- ARGV     tag, earliest and latest delivery time, the action, and to restore: the message
-- Returns  nothing if it is not held so; else the entry that was read, or 1

local at = tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1]) or -1)
if at < tonumber(ARGV[2]) or at > tonumber(ARGV[3]) or redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then
  return false
elseif ARGV[4] == 'read' then
  return redis.call('HGET', KEYS[1], ARGV[1])
elseif ARGV[4] == 'restore' then
  redis.call('RPUSH', KEYS[3], ARGV[5])
end
redis.call('HDEL', KEYS[1], ARGV[1])
redis.call('ZREM', KEYS[2], ARGV[1])
return 1
