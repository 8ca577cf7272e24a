-- Find how far a window has moved, and read on from its end.
--
-- KEYS[1]  one of a queue's lists
-- ARGV     the window's tags as JSON, most messages in a window, most bytes to read,
--          and 1 to take it that none has gone
-- Returns  how many have gone; the list's length; for each new message its tag, size, and all but its body

local key, tags = KEYS[1], cjson.decode(ARGV[1])
local length, taken, spent = redis.call('LLEN', key), count_taken(key, ARGV[4] == '1' and {} or tags)
local bytes_left = spent > tonumber(ARGV[3]) and 0 or tonumber(ARGV[3])
if #tags - taken > length then
  taken = #tags
end

local page = {}
for place = #tags - taken + 1, math.min(length, ARGV[2]) do
  if bytes_left <= 0 then
    break
  end
  local text = redis.call('LINDEX', key, -place)
  page[#page + 1] = {tag_of(text), #text, without_body(text)}
  bytes_left = bytes_left - #text
end
return {taken, length, page}
