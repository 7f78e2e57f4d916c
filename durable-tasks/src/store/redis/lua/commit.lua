-- Makes a batch of writes.
--
-- ARGV: the format that the node knows, its id, '1' to refuse inserts, the packed writes, the
-- number of ids; then the id of each write that has one; then the payload of each insert.
-- Reply: a letter per write; the values that go with some letters; the ids set aside as corrupt.

local min_version = tonumber(call('HGET', FORMAT_KEY, 'min_version')) or 0
if min_version > tonumber(ARGV[1]) then return redis.error_reply('LOCKEDOUT ' .. min_version) end

local CELLS, CELL_VERSIONS = PREFIX .. 'cells', PREFIX .. 'cell-versions'
local node, refuse_inserts, writes, id_count = ARGV[2], ARGV[3] == '1', ARGV[4], tonumber(ARGV[5])
local position, ids_taken, payloads_taken = 1, 0, 0
local corrupt_ids = {}

local ids = {}
for i = 1, id_count do ids[i] = ARGV[5 + i] end
local states = read_each(STATES, ids)

-- Each record that this batch has read or made, so that later writes see earlier ones.
local known = {}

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

local function read_from_index(index, last_score, limit)
  local members = call('ZRANGE', index.key, '-inf', last_score, 'BYSCORE', 'LIMIT', 0, limit)
  local records, damaged = read_indexed(index, members, known)
  for i = 1, #damaged do corrupt_ids[#corrupt_ids + 1] = damaged[i] end
  return records
end

local seq
local function next_seq()
  seq = (seq or call('INCRBY', PREFIX .. 'seq', id_count) - id_count) + 1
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
  payloads_taken = payloads_taken + 1
  local payload = ARGV[5 + id_count + payloads_taken]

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

local function only_if_due(id, index, due_by)
  local record = lookup(id)
  return { record and record.index == index and record.due <= due_by and record or nil }
end

local function claim()
  local token, lease, bytes_left, due_by, takes
  token, lease, bytes_left, due_by, takes, position = unpack_from('>c8dddI4', writes, position)
  if due_by < 0 then due_by = now end
  local taken, has_outputs = {}, false
  for _ = 1, takes do
    local name, priority, crashes, limit, only, has_guard
    name, priority, crashes, limit, only, has_guard, position =
      unpack_from('>Hc0bHI4Hc0B', writes, position)
    local guard = has_guard == 1 and read_swap()
    if bytes_left > 0 and (not guard or swap_cell(guard)) then
      flush()
      local index = index_for(name, PENDING, 0, priority, crashes)
      local due = only ~= '' and only_if_due(only, index, due_by)
        or read_from_index(index, text_of(due_by), limit)
      for i = 1, #due do
        local record = due[i]
        record.status, record.token, record.owner = RUNNING, token, node
        record.updated, record.lease = now, now + lease
        save(record)
        taken[#taken + 1] = record
        bytes_left = bytes_left - record.size - record.output_size
        has_outputs = has_outputs or record.output_size > 0
        if bytes_left <= 0 then break end
      end
    end
  end
  flush()

  local taken_ids, taken_states = {}, {}
  for i = 1, #taken do taken_ids[i], taken_states[i] = taken[i].id, taken[i].encoded end
  local outputs = has_outputs and read_each(OUTPUTS, taken_ids) or {}
  return 'c', { taken_ids, taken_states, read_each(PAYLOADS, taken_ids), outputs }
end

local function prune()
  local before, limit, bytes_left
  before, limit, bytes_left, position = unpack_from('>dI4d', writes, position)
  flush()
  local removed = 0
  for _, status in ipairs({ SUCCESS, CANCELLED }) do
    for _, name in ipairs(call('HVALS', catalog_of(status))) do
      if removed >= limit or bytes_left <= 0 then break end
      local old = read_from_index(index_for(name, status), '(' .. text_of(before), limit - removed)
      for i = 1, #old do
        remove(old[i])
        removed, bytes_left = removed + 1, bytes_left - old[i].size - old[i].output_size
        if bytes_left <= 0 then break end
      end
    end
  end
  return 'p', removed + prune_holds(limit)
end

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

local letters, values = {}, {}

-- It has no letter of its own.
local function follow_up() insert(letters[#letters]) end

local handlers = { insert, set, renew, delete, cell, claim, prune, heartbeat, follow_up, report }
while position <= #writes do
  local handler = handlers[writes:byte(position)]
  position = position + 1
  local letter, value = handler()
  letters[#letters + 1] = letter
  if value then values[#values + 1] = value end
end
flush()

-- The signal is a hint, so an ACL user without the channel does without.
local channel = PREFIX .. 'due'
if something_is_due and redis.acl_check_cmd('PUBLISH', channel, node) then
  call('PUBLISH', channel, node)
end
return { table.concat(letters), values, corrupt_ids }
