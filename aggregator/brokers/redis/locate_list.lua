-- Find how far a list has moved.
--
-- KEYS[1]  one of a queue's lists; producers push at index 0
-- KEYS[2]  reordered:LIST
-- ARGV     the bookmark of the message that was newest last time, the indexes to search from and to,
--          and the most new messages and bytes to read
-- Returns  the index to go on searching from, alone; or else
--          the length; that message's index, or -1; how far from the tail messages have lately been
--          reordered; the newest's bookmark and size, if it is another; the oldest's digest and size, or nil;
--          and the newest few of the new messages, without their bodies

local index, next_index, found = find(KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3])
if not index then
  return next_index
end
local length, newest = redis.call('LLEN', KEYS[1]), index ~= 0 and redis.call('LINDEX', KEYS[1], 0) or ''
-- Redis takes milliseconds to hand over each megabyte, so no message is read twice, and no third large one.
local oldest = index == length - 1 and found or length == 1 and index ~= 0 and newest
if not oldest and not (found and #newest > LARGE) then
  oldest = redis.call('LINDEX', KEYS[1], -1) or ''
end
local reordered = tonumber(redis.call('GET', KEYS[2])) or 0
local new = (found or #newest > LARGE) and 0 or math.min(index < 0 and length or index, tonumber(ARGV[4]))
local page = read_page(KEYS[1], 0, new, tonumber(ARGV[5]))
return {length, index, reordered, bookmark_of(newest), #newest, oldest and digest_of(oldest) or false, page}
