-- Read held tasks, up to a number of bytes.
--
-- KEYS[1]  unacked  hash: delivery tag -> [message, exchange, routing key]
-- ARGV     most bytes, then the delivery tags
-- Returns  the first few entries without their bodies; an empty string for one that has gone

local bytes_left, page = tonumber(ARGV[1]), {}
for i = 2, #ARGV do
  local text = redis.call('HGET', KEYS[1], ARGV[i]) or ''
  page[#page + 1] = without_body(text)
  bytes_left = bytes_left - #text
  if bytes_left <= 0 then
    break
  end
end
return page
