-- Park a task, at most once. While it is still parked, a repeat brings its record up to date.
--
-- KEYS[1]  parked              hash: ticket -> what, when and why
-- KEYS[2]  parked-messages     hash: ticket -> the whole message
-- KEYS[3]  parked-bytes        the size of all those messages
-- KEYS[4]  to-requeue          set: tickets that the lease holder is to requeue
-- KEYS[5]  parked-once:TICKET  outlasts a requeue, in case the same death is reported again
-- ARGV     ticket, record, message, 1 to requeue it, most tasks, most bytes, seconds to remember the ticket
--
-- Returns 0 if there is no room for it, and otherwise 1.

local is_repeat = redis.call('EXISTS', KEYS[5]) == 1
if is_repeat and not redis.call('HGET', KEYS[1], ARGV[1]) then
  return 1
end
if not is_repeat then
  local bytes = (tonumber(redis.call('GET', KEYS[3])) or 0) + #ARGV[3]
  if redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[5]) or bytes > tonumber(ARGV[6]) then
    return 0
  end
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
  redis.call('SET', KEYS[3], bytes)
  redis.call('SET', KEYS[5], 1, 'EX', ARGV[7])
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
if ARGV[4] == '1' then
  redis.call('SADD', KEYS[4], ARGV[1])
end
return 1
