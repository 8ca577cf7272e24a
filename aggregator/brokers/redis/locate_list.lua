-- Find how far a list has moved.
--
-- KEYS[1]  one of a queue's lists; producers push at index 0
-- KEYS[2]  reordered:LIST
-- ARGV     the message that was newest last time, how far to search for it
-- Returns  the length; that message's index, or -1; the newest message, if it is another;
--          a digest of the oldest message; how far from the tail messages have lately been reordered

local index = ARGV[1] ~= '' and redis.call('LPOS', KEYS[1], ARGV[1], 'MAXLEN', ARGV[2]) or -1
return {
  redis.call('LLEN', KEYS[1]),
  index,
  index ~= 0 and redis.call('LINDEX', KEYS[1], 0) or '',
  redis.sha1hex(string.sub(redis.call('LINDEX', KEYS[1], -1) or '', -1024)),
  tonumber(redis.call('GET', KEYS[2])) or 0,
}
