-- Queue a parked task. It is unparked afterwards, perhaps in another Redis, so this may be asked twice.
--
-- KEYS[1]  one of a queue's lists
-- KEYS[2]  requeued:TICKET
-- ARGV     the message, seconds to remember the ticket

if redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('RPUSH', KEYS[1], ARGV[1])
  redis.call('SET', KEYS[2], 1, 'EX', ARGV[2])
end
