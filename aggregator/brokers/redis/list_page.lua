-- Shared by the scripts that read a list's messages.

-- A page of messages without their bodies, from an index towards the tail.
local function read_page(key, first, most, bytes_left)
  local page, step, largest = {}, 1, 1
  while #page < most and bytes_left > 0 do
    local texts = redis.call('LRANGE', key, first + #page, first + math.min(#page + step, most) - 1)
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
end

