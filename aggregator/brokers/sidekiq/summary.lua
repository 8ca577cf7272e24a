-- Shared by the scripts that read Sidekiq's jobs.

-- A job as the few fields that are used, which keeps its arguments inside Redis. A large one is not decoded,
-- since that would hold Redis up, and its queue is the one named before its arguments, or else the last one.
local function without_body(text)
  if #text > 65536 then
    local before, pattern = string.gsub(string.sub(text, 1, 512), '"args":.*', ''), '.*"queue": ?"([^"\\]*)"'
    local queue = string.match(before, pattern) or string.match(string.sub(text, -2048), pattern)
    return cjson.encode({queue = queue or ''})
  end
  local is_json, job = pcall(cjson.decode, text)
  if not is_json or type(job) ~= 'table' then
    return ''
  end
  local summary = {}
  for _, field in ipairs({'class', 'wrapped', 'queue', 'jid', 'enqueued_at'}) do
    if type(job[field]) == 'string' or type(job[field]) == 'number' then
      summary[field] = tostring(job[field])
    end
  end
  return cjson.encode(summary)
end

