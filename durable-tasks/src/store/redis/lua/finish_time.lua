-- ARGV: n. Reply: when the nth newest task that succeeded or was cancelled finished, or nil.
-- They are spread over an index per name and status, so this searches by time.

local nth, keys, total = tonumber(ARGV[1]), {}, 0
local earliest, latest = math.huge, 0
for _, status in ipairs({ SUCCESS, CANCELLED }) do
  for _, key in ipairs(call('HKEYS', catalog_of(status))) do
    keys[#keys + 1] = key
    total = total + call('ZCARD', key)
  end
end
if total == 0 or total < nth then return false end

for _, key in ipairs(keys) do
  earliest = math.min(earliest, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or earliest)
  latest = math.max(latest, tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]) or latest)
end
while earliest < latest do
  local middle, since = math.ceil((earliest + latest) / 2), 0
  for _, key in ipairs(keys) do since = since + call('ZCOUNT', key, text_of(middle), '+inf') end
  if since >= nth then earliest = middle else latest = middle - 1 end
end
return earliest
