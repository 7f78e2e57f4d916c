-- Reply: the time; each lane's name, priority, crashes, first due time and due count; each name's
-- running count; each cell's name, version and value.

local lanes, running, cells = {}, {}, {}

local pending = call('HGETALL', catalog_of(PENDING))
for i = 1, #pending, 2 do
  local key = pending[i]
  local priority, crashes = key:match('^lane:(%-?%d+):(%d+):', #PREFIX + 1)
  local first_due = priority and tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  if first_due then
    local due = call('ZCOUNT', key, '-inf', text_of(now))
    lanes[#lanes + 1] = { pending[i + 1], tonumber(priority), tonumber(crashes), first_due, due }
  end
end

local leased = call('HGETALL', catalog_of(RUNNING))
for i = 1, #leased, 2 do
  local tasks = call('ZCARD', leased[i])
  if tasks > 0 then running[#running + 1] = { leased[i + 1], tasks } end
end

local versions = call('HGETALL', PREFIX .. 'cell-versions')
for i = 1, #versions, 2 do
  local value = call('HGET', PREFIX .. 'cells', versions[i]) or ''
  cells[#cells + 1] = { versions[i], tonumber(versions[i + 1]), value }
end

return { now, lanes, running, cells }
