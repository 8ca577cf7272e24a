-- Shared by the scripts that read messages.

-- A body is base64, so it ends at the next quote. Cutting it keeps task arguments inside Redis.
local function without_body(text)
  local _, opening = string.find(text, '"body": "', 1, true)
  local closing = opening and string.find(text, '"', opening + 1, true)
  if not closing or string.sub(text, closing - 1, closing - 1) == '\\' then
    return text
  end
  return string.sub(text, 1, opening) .. string.sub(text, closing)
end

