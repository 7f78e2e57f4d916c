-- ARGV: the filter; 'p' and 'o' to read payloads and outputs; the limit; the cursor or ''; then the
-- filter's values.
-- Reply: the ids, states, payloads and outputs; the next cursor or nil; the ids set aside as corrupt.

local filter, wanted, limit, cursor = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local ids, next_cursor, corrupt_ids = {}, false, {}

-- Lua's own < on strings follows the server's locale; Redis orders members by their bytes.
local function sorts_before(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then return a:byte(i) < b:byte(i) end
  end
  return #a < #b
end

-- How many entries sort before this one, which may have left the set since.
local function rank_of(key, score, member)
  local low = call('ZCOUNT', key, '-inf', '(' .. score)
  local high = call('ZCOUNT', key, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorts_before(call('ZRANGE', key, middle, middle)[1], member) then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

local filters = {}

function filters.ids()
  for i = 5, #ARGV do ids[i - 4] = ARGV[i] end
end

function filters.key()
  -- What follows the key in an entry is a positive double, whose first byte is below 255.
  local start = pack('>Hc0', #ARGV[5], ARGV[5])
  local after = '(' .. (cursor ~= '' and cursor or start)
  local entries = call('ZRANGE', KEY_INDEX, after, '(' .. start .. '\255', 'BYLEX', 'LIMIT', 0, limit)
  for i = 1, #entries do ids[i] = id_of(entries[i]) end
  next_cursor = #entries == limit and entries[limit] or false
end

function filters.status()
  local status = tonumber(ARGV[5])
  local catalog, keys = call('HGETALL', catalog_of(status)), {}
  for i = 1, #catalog, 2 do
    if not ARGV[6] or catalog[i + 1] == ARGV[6] then keys[#keys + 1] = catalog[i] end
  end
  table.sort(keys, sorts_before)

  local last_key, last_score, last_member = '', nil, nil
  if cursor ~= '' then last_key, last_score, last_member = unpack_from('>Hc0Hc0Hc0', cursor) end
  for _, key in ipairs(keys) do
    if #ids < limit and not sorts_before(key, last_key) then
      local entries
      if status == PENDING or status == RUNNING then
        -- With a byte added, a member sorts just after itself.
        local seen = key == last_key and rank_of(key, last_score, last_member .. '\0') or 0
        entries = call('ZRANGE', key, seen, seen + limit - #ids - 1, 'WITHSCORES')
      else
        local seen = key == last_key and call('ZCARD', key) - rank_of(key, last_score, last_member) or 0
        entries = call('ZRANGE', key, seen, seen + limit - #ids - 1, 'REV', 'WITHSCORES')
      end
      for i = 1, #entries, 2 do ids[#ids + 1] = id_of(entries[i]) end
      if #ids == limit then
        local member, score = entries[#entries - 1], entries[#entries]
        next_cursor = pack('>Hc0Hc0Hc0', #key, key, #score, score, #member, member)
      end
    end
  end
end

function filters.lane()
  local index = index_for(ARGV[5], PENDING, 0, tonumber(ARGV[6]), tonumber(ARGV[7]))
  local members = call('ZRANGE', index.key, '-inf', '+inf', 'BYSCORE', 'LIMIT', 0, limit)
  local records
  records, corrupt_ids = read_indexed(index, members)
  for i = 1, #records do ids[i] = records[i].id end
  flush()
end

function filters.expired()
  for _, name in ipairs(call('HVALS', catalog_of(RUNNING))) do
    if #ids >= limit then break end
    local index = index_for(name, RUNNING)
    local members = call('ZRANGE', index.key, '-inf', text_of(now), 'BYSCORE', 'LIMIT', 0, limit - #ids)
    local records, damaged = read_indexed(index, members)
    for i = 1, #records do ids[#ids + 1] = records[i].id end
    for i = 1, #damaged do corrupt_ids[#corrupt_ids + 1] = damaged[i] end
  end
  flush()
end

filters[filter]()
local payloads = wanted:find('p') and read_each(PAYLOADS, ids) or {}
local outputs = wanted:find('o') and read_each(OUTPUTS, ids) or {}
return { { ids, read_each(STATES, ids), payloads, outputs }, next_cursor, corrupt_ids }
