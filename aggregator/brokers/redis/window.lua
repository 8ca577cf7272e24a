-- Shared by the scripts that work on a window: the messages that workers will take next, from index -1 back.

local function tag_of(text)
  local _, colon = string.find(text, '"delivery_tag":', 1, true)
  return colon and string.match(string.sub(text, colon + 1, colon + 80), '^ ?"?([%w_-]+)') or ''
end

-- How many of the messages with these tags have gone. All, if another now comes first.
-- Also the bytes that were read to find out.
local function count_taken(key, tags)
  local first = #tags > 0 and redis.call('LINDEX', key, -1)
  local tag = first and tag_of(first)
  for place = 1, #tags do
    if tags[place] == tag then
      return place - 1, #first
    end
  end
  return #tags, first and #first or 0
end

