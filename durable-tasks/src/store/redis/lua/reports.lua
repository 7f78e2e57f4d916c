-- Reply: each node's id, the age of its report, and the report.

local reports, stored = {}, call('HGETALL', NODES)
for i = 1, #stored, 2 do
  local ok, written = pcall(unpack_from, '>d', stored[i + 1])
  local age = ok and math.max(now - written, 0) or now
  reports[#reports + 1] = { stored[i], age, stored[i + 1]:sub(9) }
end
return reports
