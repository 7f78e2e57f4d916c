-- Reply: the store's format and oldest usable format; the commands that this user may not run.
-- Redis doesn't undo a script that is stopped halfway, so permissions are checked beforehand.

local denied = {}
for _, command in ipairs({
  { 'EXISTS' }, { 'INCRBY', 1 }, { 'HDEL', 'f' }, { 'HGET', 'f' }, { 'HGETALL' }, { 'HKEYS' },
  { 'HMGET', 'f' }, { 'HSET', 'f', 'v' }, { 'HSTRLEN', 'f' }, { 'HVALS' }, { 'ZADD', 0, 'm' },
  { 'ZCARD' }, { 'ZCOUNT', 0, 0 }, { 'ZRANGE', 0, 0 }, { 'ZREM', 'm' }, { 'ZSCORE', 'm' },
  { 'ZREMRANGEBYRANK', 0, 0 },
}) do
  if not redis.acl_check_cmd(command[1], KEYS[1] .. ':any', unpack(command, 2)) then
    denied[#denied + 1] = command[1]
  end
end
if not redis.acl_check_cmd('TIME') then denied[#denied + 1] = 'TIME' end
if #denied > 0 then return { 0, 0, denied } end

local format = redis.call('HMGET', KEYS[1], 'version', 'min_version')
return { tonumber(format[1]) or 0, tonumber(format[2]) or 0, denied }
