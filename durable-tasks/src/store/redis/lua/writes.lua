-- The writes that are made one by one, on decoded records.

local CELLS, CELL_VERSIONS = PREFIX .. 'cells', PREFIX .. 'cell-versions'

-- The tasks of the current group. `known` has each record that the group has read or made, so that
-- later writes see earlier ones.
local ids, states, ids_taken, known, seq

local function begin_group()
  flush()
  ids, states = take_ids()
  ids_taken, known, seq = 0, {}, nil
end

local function lookup(id)
  local record = known[id] or decode(id, call('HGET', STATES, id))
  known[id] = record
  return record and not record.deleted and record or nil
end

local function next_record()
  ids_taken = ids_taken + 1
  local id = ids[ids_taken]
  local record = known[id] or decode(id, states[ids_taken])
  known[id] = record
  return record, id
end

local function next_target(status, token)
  local record = next_record()
  if record and not record.deleted and record.status == status and record.token == token then
    return record
  end
end

local function next_seq()
  seq = (seq or reserve_seqs(#ids)) + 1
  return seq
end

local AFTER, LATEST = 2, 253370764800000
local function resolve(kind, millis)
  if kind == AFTER then return millis == 0 and now or math.min(now + millis, LATEST) end
  return millis
end

local function read_slot()
  local slot, rule, hold
  slot, rule, hold, position = unpack_from('>Hc0Bd', writes, position)
  return slot, rule, hold
end

local function read_swap()
  local swap = {}
  swap.name, swap.version, swap.value, position = unpack_from('>Hc0dI4c0', writes, position)
  return swap
end

local function cell_matches(swap)
  return (tonumber(call('HGET', CELL_VERSIONS, swap.name)) or 0) == swap.version
end

local function swap_cell(swap)
  if not cell_matches(swap) then return false end
  call('HSET', CELLS, swap.name, swap.value)
  call('HSET', CELL_VERSIONS, swap.name, text_of(swap.version + 1))
  return true
end

local function remove(record)
  leave_slot(record, lookup)
  record.deleted = true
  save(record)
end

-- `follows` is the letter of the write before, if the insert is its follow-up.
local function insert(follows)
  local status, priority, crashes, details, output, due_kind, due, lease, token, name, key,
    has_slot, has_guard, has_history, slot, rule, hold
  status, priority, crashes, details, output, due_kind, due, lease, token, name, key, has_slot,
    has_guard, has_history, position = unpack_from('>BbHI4c0I4c0Bddc8Hc0Hc0BBB', writes, position)
  local created, updated = now, now
  if has_history == 1 then created, updated, position = unpack_from('>dd', writes, position) end
  if has_slot == 1 then slot, rule, hold = read_slot() end
  local guard = has_guard == 1 and read_swap()
  arguments_taken = arguments_taken + 1
  local payload = ARGV[arguments_taken]

  local existing, id = next_record()
  if existing and existing.deleted then
    flush()
  elseif existing or states[ids_taken] then
    return 'e', existing and existing.status == RUNNING and existing.token or NOBODY
  end
  if follows then
    if follows ~= 'd' then return 's' end
  elseif refuse_inserts then
    return 'f'
  end
  if guard and not cell_matches(guard) then return 's' end

  local record = {
    id = id, status = status, priority = priority, crashes = crashes, blocked = 0, seq = next_seq(),
    due = resolve(due_kind, due), updated = updated, lease = token ~= NOBODY and now + lease or 0,
    created = created, size = #payload, token = token, owner = token ~= NOBODY and node or NOBODY,
    name = name, key = key, slot = '', details = details, payload = payload, output_size = 0,
  }
  if output ~= '' then record.output, record.output_size = output, #output end
  if slot then
    local denial, holder = join_slot(record, status, slot, rule, hold, lookup)
    if denial then return denial, holder end
  end
  if guard then swap_cell(guard) end
  known[id] = record
  save(record)
  return 'i'
end

local LEAVE, JOIN = 1, 2
local function set()
  local was, token, lease_bound, status, priority, crashes, details, output, due_kind, due,
    has_more, key, new_token, slot_change, slot, rule, hold
  was, token, lease_bound, status, priority, crashes, details, output, due_kind, due, has_more,
    slot_change, position = unpack_from('>Bc8dBbHI4c0I4c0BdBB', writes, position)
  if slot_change == JOIN then slot, rule, hold = read_slot() end
  if has_more == 1 then key, new_token, position = unpack_from('>Hc0c8', writes, position) end

  local record = next_target(was, token)
  if not record or (lease_bound >= 0 and record.lease > lease_bound) then return 's' end
  if slot_change == LEAVE then
    leave_slot(record, lookup)
  elseif slot and record.slot == '' then
    local denial, holder = join_slot(record, status, slot, rule, hold, lookup)
    if denial then return denial, holder end
  end
  record.status, record.priority, record.crashes = status, priority, crashes
  record.details, record.updated = details, now
  if due_kind > 0 then record.due = resolve(due_kind, due) end
  if output ~= '' or (status == SUCCESS and record.output_size > 0) then
    record.output, record.output_size = output, #output
  end
  if new_token then record.token = new_token end
  if key and key ~= '' then
    call('ZREM', KEY_INDEX, key_entry_of(record))
    record.key = key
    call('ZADD', KEY_INDEX, '0', key_entry_of(record))
  end
  save(record)
  return 'd'
end

local function renew()
  local token, lease
  token, lease, position = unpack_from('>c8d', writes, position)
  local record = next_target(RUNNING, token)
  if not record then return 's' end
  record.lease = now + lease
  save(record)
  return 'd'
end

local function delete()
  local was, token
  was, token, position = unpack_from('>Bc8', writes, position)
  local record = next_target(was, token)
  if not record then return 's' end
  remove(record)
  return 'd'
end

local function cell() return swap_cell(read_swap()) and 'd' or 's' end

-- A server that can't take writes refuses this whole script, so getting here is the proof.
local function heartbeat() return 'd' end

local function report()
  local whose, body
  whose, body, position = unpack_from('>c8I4c0', writes, position)
  if body == '' then
    call('HDEL', NODES, whose)
  else
    call('HSET', NODES, whose, pack('>d', now) .. body:sub(2))
  end
  return 'd'
end

-- It has no letter of its own.
local function follow_up() insert(letters[#letters]) end
