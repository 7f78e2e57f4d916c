-- Reply: the name, status and size of each index. A name has several for its pending tasks.

local counts = {}
for status = PENDING, CANCELLED do
  local catalog = call('HGETALL', catalog_of(status))
  for i = 1, #catalog, 2 do
    counts[#counts + 1] = { catalog[i + 1], status, call('ZCARD', catalog[i]) }
  end
end
return counts
