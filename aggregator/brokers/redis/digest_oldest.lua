-- The digest and size of a list's oldest message.
--
-- KEYS[1]  one of a queue's lists

return digest_of(redis.call('LINDEX', KEYS[1], -1) or '')
