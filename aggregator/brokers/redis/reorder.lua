-- Put some of a window's messages in a new order, in the places that they hold between them.
-- Whatever it is told, it only exchanges messages, so none can be lost, repeated or changed.
--
-- KEYS[1]  one of a queue's lists
-- KEYS[2]  reordered:LIST, which tells those who count the list how far back messages have moved
-- ARGV     the window's tags as JSON, places in it as JSON in their new order, most bytes, seconds for KEYS[2]
-- Returns  how many had gone meanwhile; or -1, having changed nothing, if the window is not as described

local key, tags, bytes_left = KEYS[1], cjson.decode(ARGV[1]), tonumber(ARGV[3])
local taken = count_taken(key, tags)

local is_named, sources, targets = {}, {}, {}
for _, place in ipairs(cjson.decode(ARGV[2])) do
  if place > taken and tags[place] and not is_named[place] then
    is_named[place], sources[#sources + 1] = true, place
  end
end
for place = taken + 1, #tags do
  if is_named[place] then
    targets[#targets + 1] = place
  end
end

local moves, reach = {}, 0
for rank, place in ipairs(sources) do
  if place ~= targets[rank] then
    local text = redis.call('LINDEX', key, taken - place)
    if not text or #text > bytes_left or tag_of(text) ~= tags[place] then
      return -1
    end
    bytes_left, reach = bytes_left - #text, targets[rank] - taken
    moves[reach] = text
  end
end

if reach > 0 then
  -- Redis does not roll a script back, but refuses only its first write for want of memory.
  redis.call('SET', KEYS[2], math.max(reach, tonumber(redis.call('GET', KEYS[2])) or 0), 'EX', ARGV[4])
  for place, text in pairs(moves) do
    redis.call('LSET', key, -place, text)
  end
end
return taken
