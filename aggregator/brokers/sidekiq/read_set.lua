-- Read a page of Sidekiq's scheduled or retried jobs.
--
-- KEYS[1]  schedule or retry
-- ARGV     the first rank, most jobs, most bytes
-- Returns  each job's summary and then its score, soonest first

local first, most, bytes_left = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local page, step = {}, 1
while #page < 2 * most and bytes_left > 0 do
  local rank = first + #page / 2
  local found = redis.call('ZRANGE', KEYS[1], rank, rank + step - 1, 'WITHSCORES')
  if #found == 0 then
    break
  end
  for index = 1, #found, 2 do
    page[#page + 1] = without_body(found[index])
    page[#page + 1] = found[index + 1]
    bytes_left = bytes_left - #found[index]
  end
  -- A job's size is unknown until it is read, so the steps stay short.
  step = math.min(16, 2 * step)
end
return page
