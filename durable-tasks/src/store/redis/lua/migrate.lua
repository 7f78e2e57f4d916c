-- Follows a migration's script, which is wrapped as the function migrate().
-- ARGV: the format that it starts from, the one that it leads to, and the new min_version.
-- If another node got there first, nothing happens.

if (redis.call('HGET', FORMAT_KEY, 'version') or '0') == ARGV[1] then
  migrate()
  redis.call('HSET', FORMAT_KEY, 'version', ARGV[2], 'min_version', ARGV[3])
end
return true
