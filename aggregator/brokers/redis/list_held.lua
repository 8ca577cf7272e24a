-- List a page of the held tasks, by delivery time.
--
-- KEYS[1]  unacked_index  sorted set: delivery tag, scored by delivery time
-- KEYS[2]  unacked        hash: delivery tag -> [message, exchange, routing key]
-- ARGV     the lowest score, how many with that very score to pass over, most tags
-- Returns  tag, score and whether the hash has it, for each: a restore can leave a tag in the index

local first = redis.call('ZCOUNT', KEYS[1], '-inf', '(' .. ARGV[1]) + ARGV[2]
local found = redis.call('ZRANGE', KEYS[1], first, first + ARGV[3] - 1, 'WITHSCORES')
local page = {}
for i = 1, #found, 2 do
  page[#page + 1] = {found[i], found[i + 1], redis.call('HEXISTS', KEYS[2], found[i])}
end
return page
