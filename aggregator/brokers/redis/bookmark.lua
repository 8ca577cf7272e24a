-- Shared by the scripts that find a message again in a list that may be moving.

local LARGE, EDGE, SEARCH_BYTES = 65536, 2048, 262144

-- A small message is its own bookmark. A large one's is its size, and a digest of the ends that hold its id.
local function bookmark_of(text)
  if #text <= LARGE then
    return text
  end
  return '\0' .. #text .. ':' .. redis.sha1hex(string.sub(text, 1, EDGE) .. string.sub(text, -EDGE))
end

-- A digest of a message's ends, which hold its id, and the message's size.
local function digest_of(text)
  return {redis.sha1hex(string.sub(text, 1, 1024) .. string.sub(text, -1024)), #text}
end

-- The index of a bookmarked message, or -1. The search for a large one, which has to read those before it,
-- begins at `index` and may break off: it then gives nil, and the index to go on from. One that it has
-- read and found comes third.
local function find(key, bookmark, index, depth)
  local size = tonumber(string.match(bookmark, '^%z(%d+):'))
  if not size then
    return bookmark ~= '' and redis.call('LPOS', key, bookmark, 'MAXLEN', depth) or -1
  end
  local bytes_left = SEARCH_BYTES
  while bytes_left > 0 do
    local text = index < tonumber(depth) and redis.call('LINDEX', key, index)
    if not text then
      return -1
    elseif #text == size and bookmark_of(text) == bookmark then
      return index, nil, text
    end
    index, bytes_left = index + 1, bytes_left - math.max(#text, 1024)
  end
  return nil, index
end

