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
return read_page(KEYS[1], anchor + ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5]))
