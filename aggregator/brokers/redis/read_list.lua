-- Read a page of a list that may be moving.
--
-- KEYS[1]  one of a queue's lists
-- ARGV     the bookmark to count from, how far to search for it, offset from it, most messages, most bytes
-- Returns  the messages without their bodies, newest first

local anchor, next_index = find(KEYS[1], ARGV[1], 0, ARGV[2])
if not anchor then -- Another large one has come since.
  anchor = find(KEYS[1], ARGV[1], next_index, ARGV[2])
end
if not anchor or anchor < 0 then
  return {}
end

local first, most, bytes_left = anchor + ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local page, step, largest = {}, 1, 1
while #page < most and bytes_left > 0 do
  local texts = redis.call('LRANGE', KEYS[1], first + #page, first + math.min(#page + step, most) - 1)
  if #texts == 0 then
    break
  end
  for _, text in ipairs(texts) do
    page[#page + 1] = without_body(text)
    bytes_left, largest = bytes_left - #text, math.max(largest, #text)
  end
  -- A message's size is unknown until it is read, so the steps stay short.
  step = math.max(1, math.min(16, math.floor(bytes_left / largest)))
end
return page
