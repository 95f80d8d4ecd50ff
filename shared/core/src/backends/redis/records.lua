-- A partition is one sorted set. Each member is a record: its key, version, expiry and value, with a zero byte between.
local partition, operation = KEYS[1], ARGV[1]

local function members(first, last, limit)
  return redis.call('ZRANGEBYLEX', partition, '[' .. first, '(' .. last .. '\1', 'LIMIT', 0, limit)
end

-- Gives the member under a key, and its version.
local function find(key)
  local member = members(key, key, 1)[1]
  return member, member and string.match(member, '^%d+', #key + 2) or 'nothing'
end

if operation == 'write' then
  local key, version, expected, ttl = ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5])
  local old, found = find(key)
  if expected ~= 'anything' and found ~= expected and found ~= version then return 0 end
  -- A full server lets a script go on once it has removed something. So it can still be drained of parked jobs.
  if old then redis.call('ZREM', partition, '') end
  -- Adding comes first, so that a refusal loses nothing. The partition lives as long as its longest record.
  redis.call('ZADD', partition, 0, ARGV[6])
  if old and old ~= ARGV[6] then redis.call('ZREM', partition, old) end
  if redis.call('PTTL', partition) < ttl or redis.call('ZCARD', partition) == 1 then
    redis.call('PEXPIRE', partition, ARGV[5])
  end
  return 1
elseif operation == 'delete' then
  local old, found = find(ARGV[2])
  if old and (not ARGV[3] or ARGV[3] == found) then redis.call('ZREM', partition, old) end
elseif operation == 'retire' then
  redis.call('PEXPIRE', partition, ARGV[2])
elseif operation == 'read' then
  return members(ARGV[2], ARGV[3], ARGV[4])
elseif operation == 'reserve' then
  local number = math.max(tonumber(redis.call('GET', partition)) or 0, tonumber(ARGV[2]))
  if number > tonumber(ARGV[3]) then return false end
  redis.call('SET', partition, string.format('%.0f', number + ARGV[4]), 'PX', ARGV[5])
  return number
end
return false
