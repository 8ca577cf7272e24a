-- Take or renew the lease, or give it up.
--
-- KEYS[1]  lease  the id of its holder
-- ARGV     our id, milliseconds to hold it for (0 gives it up)
-- Returns  1 if it is or was ours

-- Every replica writes. Where Redis takes no heartbeats, full or read-only, each must fail as well.
redis.call('SET', KEYS[1], ARGV[1], 'NX')

-- No replica asks for this long, so such a key is another program's and would block the jobs.
local LONGEST_MILLISECONDS = 60000
local expires = redis.call('PTTL', KEYS[1])
local is_lease = expires >= 0 and expires <= LONGEST_MILLISECONDS
if is_lease and redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
elseif ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
