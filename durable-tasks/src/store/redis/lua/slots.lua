-- Slots. Each is a sorted set of ids: the holder scores 0, and those in line their arrival number.
-- A hold is an entry in two keys: who has it, and until when.

local HOLDERS, HOLD_ENDS = PREFIX .. 'holders', PREFIX .. 'hold-ends'
local UNIQUE = 1

local function slot_name(name, slot) return #name .. ':' .. name .. slot end

local function line_of(name, slot) return PREFIX .. 'slot:' .. slot_name(name, slot) end

local function held_by(name)
  local ends = call('ZSCORE', HOLD_ENDS, name)
  return ends and tonumber(ends) > now and call('HGET', HOLDERS, name)
end

-- The id of a line's holder. If it has none, its first task becomes that.
local function holder_of(line, lookup)
  while true do
    local id = call('ZRANGE', line, 0, 0)[1]
    if not id then return end
    local first = lookup(id)
    if first and first.slot ~= '' then
      if first.blocked == 1 then
        call('ZADD', line, '0', id)
        first.blocked = 0
        save(first)
      end
      return id
    end
    -- Its record was corrupt, and must not block the line.
    call('ZREM', line, id)
  end
end

-- Returns nothing if the record has joined, or else an outcome and what goes with it.
local function join_slot(record, status, slot, rule, hold, lookup)
  local line = line_of(record.name, slot)
  local holder = holder_of(line, lookup)
  if rule == UNIQUE then
    if holder then return 'u', holder end
    local name = slot_name(record.name, slot)
    local other = held_by(name)
    if other and other ~= record.id then return 'u', other end
    if hold >= 0 and not other then
      call('HSET', HOLDERS, name, record.id)
      call('ZADD', HOLD_ENDS, text_of(now + hold), name)
    end
  elseif holder and status == RUNNING then
    return 'b'
  end
  call('ZADD', line, holder and text_of(record.seq) or '0', record.id)
  record.slot, record.blocked = slot, holder and 1 or 0
end

local function leave_slot(record, lookup)
  if record.slot == '' then return end
  local line = line_of(record.name, record.slot)
  call('ZREM', line, record.id)
  record.slot, record.blocked = '', 0
  holder_of(line, lookup)
end

local function prune_holds(limit)
  local ended = call('ZRANGE', HOLD_ENDS, '-inf', text_of(now), 'BYSCORE', 'LIMIT', 0, limit)
  call_each('ZREM', HOLD_ENDS, ended)
  call_each('HDEL', HOLDERS, ended)
  return #ended
end
