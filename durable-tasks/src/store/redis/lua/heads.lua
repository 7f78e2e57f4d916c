-- Claims and pruning, which both take tasks from the head of an index. Each ends its group, because
-- it changes states without decoding them.

-- Goes through these members of an index until their sizes come to `bytes_left`. Returns the ids
-- and states of those that belong there, the members that don't, and the bytes that are left.
-- `note` is told of each task that has a key, a slot or an output.
local function look_through(index, members, bytes_left, note)
  local candidates = members
  if index.is_lane then
    candidates = {}
    for i = 1, #members do candidates[i] = sub(members[i], -16) end
  end
  local stored = read_each(STATES, candidates)
  local ids, states, strays, count = {}, {}, {}, 0
  for i = 1, #members do
    local ok, _, _, _, status, _, output_size, priority, crashes, _, blocked, size, name, key, slot =
      pcall(unpack_from, LAYOUT, stored[i])
    if ok and status == index.status and index_for(name, status, blocked, priority, crashes) == index then
      count = count + 1
      ids[count], states[count] = candidates[i], stored[i]
      if key ~= '' or slot ~= '' or output_size > 0 then note(candidates[i], output_size) end
      bytes_left = bytes_left - size - output_size
      if bytes_left <= 0 then break end
    else
      strays[#strays + 1] = members[i]
    end
  end
  return ids, states, strays, bytes_left
end

-- The same for the first members of an index, which it removes from there.
local function take_head(index, last_score, limit, bytes_left, note)
  flush()
  local members = call('ZRANGE', index.key, '-inf', last_score, 'BYSCORE', 'LIMIT', 0, limit)
  if #members == 0 then return {}, {}, bytes_left end
  local ids, states, strays, left = look_through(index, members, bytes_left, note)
  call('ZREMRANGEBYRANK', index.key, 0, #ids + #strays - 1)
  note_shrunk(index)
  local _, damaged = read_indexed(index, strays)
  for i = 1, #damaged do corrupt_ids[#corrupt_ids + 1] = damaged[i] end
  return ids, states, left
end

local function take_one(index, id, due_by, bytes_left, note)
  flush()
  local record = decode(id, call('HGET', STATES, id))
  if not (record and record.index == index and record.due <= due_by) then return {}, {}, bytes_left end
  local member = member_of(record, index)
  local ids, states, _, left = look_through(index, { member }, bytes_left, note)
  call('ZREM', index.key, member)
  note_shrunk(index)
  return ids, states, left
end

local function claim()
  local token, lease, bytes_left, due_by, takes
  token, lease, bytes_left, due_by, takes, position = unpack_from('>c8dddI4', writes, position)
  if due_by < 0 then due_by = now end
  local head, score = pack('>c8ddBc8', node, now + lease, now, RUNNING, token), text_of(now + lease)
  local taken_ids, taken_states, count, has_outputs = {}, {}, 0, false
  local function note(_, output_size) has_outputs = has_outputs or output_size > 0 end

  for _ = 1, takes do
    local name, priority, crashes, limit, only, has_guard
    name, priority, crashes, limit, only, has_guard, position =
      unpack_from('>Hc0bHI4Hc0B', writes, position)
    local guard = has_guard == 1 and read_swap()
    if bytes_left > 0 and (not guard or swap_cell(guard)) then
      local lane, ids, states = index_for(name, PENDING, 0, priority, crashes)
      if only == '' then
        ids, states, bytes_left = take_head(lane, text_of(due_by), limit, bytes_left, note)
      else
        ids, states, bytes_left = take_one(lane, only, due_by, bytes_left, note)
      end
      local running, leased, kept_from = index_for(name, RUNNING), {}, #head + 1
      local added = running.added
      for i = 1, #ids do
        local id, state = ids[i], head .. sub(states[i], kept_from)
        leased[i * 2 - 1], leased[i * 2], added[i * 2 - 1], added[i * 2] = id, state, score, id
        taken_ids[count + i], taken_states[count + i] = id, state
      end
      count = count + #ids
      call_each('HSET', STATES, leased)
      if #ids > 0 then write_indexes({ [running] = true }) end
    end
  end

  local outputs = has_outputs and read_each(OUTPUTS, taken_ids) or {}
  return 'c', { taken_ids, taken_states, read_each(PAYLOADS, taken_ids), outputs }
end

local function prune()
  local before, limit, bytes_left
  before, limit, bytes_left, position = unpack_from('>dI4d', writes, position)
  local removed, last_score = 0, '(' .. text_of(before)
  local function note(id) remove(lookup(id)) end

  for _, status in ipairs({ SUCCESS, CANCELLED }) do
    for _, name in ipairs(call('HVALS', catalog_of(status))) do
      if removed >= limit or bytes_left <= 0 then break end
      local ids, _
      ids, _, bytes_left = take_head(index_for(name, status), last_score, limit - removed, bytes_left, note)
      call_each('HDEL', STATES, ids)
      call_each('HDEL', PAYLOADS, ids)
      removed = removed + #ids
    end
  end
  return 'p', removed + prune_holds(limit)
end
