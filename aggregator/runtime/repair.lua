-- Move aside whatever lies under one of our names with another type, which would fail every command on it.
--
-- KEYS     each key, followed by the name to move it to
-- ARGV     seconds to keep what is moved, then each key's type
-- Returns  the keys that were moved, and the keys that hold nothing

local moved, empty = {}, {}
for position = 2, #ARGV do
  local key, aside = KEYS[2 * position - 3], KEYS[2 * position - 2]
  local found = redis.call('TYPE', key).ok
  if found == 'none' then
    empty[#empty + 1] = key
  elseif found ~= ARGV[position] then
    redis.call('RENAME', key, aside)
    redis.call('EXPIRE', aside, ARGV[1])
    moved[#moved + 1] = key
  end
end
return {moved, empty}
