-- Shared by the scripts that read Sidekiq's jobs.

-- The fields of a large job, found without decoding it, which would hold Redis up. Each is the one named
-- before the arguments, or else the last one. ActiveJob always names its `wrapped` class before them.
local function fields_at_the_ends(text)
  local before, after = string.gsub(string.sub(text, 1, 512), '"args":.*', ''), string.sub(text, -2048)
  local function find(field, value, later)
    local pattern = '^.*"' .. field .. '": ?' .. value
    return string.match(before, pattern) or string.match(later, pattern)
  end
  local name = '"([^"\\]*)"'
  return {
    class = find('class', name, after),
    wrapped = find('wrapped', name, ''),
    queue = find('queue', name, after) or '',
    jid = find('jid', name, after),
    enqueued_at = find('enqueued_at', '([%d.]+)', after),
  }
end

-- A job as the few fields that are used, which keeps its arguments inside Redis.
local function without_body(text)
  if #text > 65536 then
    return cjson.encode(fields_at_the_ends(text))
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

