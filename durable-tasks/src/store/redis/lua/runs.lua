-- Runs of the two commonest writes. They do what writes.lua would, but splice states as strings,
-- because making a table of each record takes longer than all of the server's own work.

-- The node packs a new task's state from the token to the slot.
local PACKED_BY_NODE = '>xxxxxxxxxxxxbHI4c0xxxxxHc0Hc0'

local function insert_run()
  flush()
  local status, lease
  status, lease, position = unpack_from('>Bd', writes, position)
  local ids, stored = take_ids()
  local is_leased, seq = status == RUNNING, reserve_seqs(#ids)
  local lease_end = is_leased and now + lease or 0
  local head = pack('>c8ddB', is_leased and node or NOBODY, lease_end, now, status)
  local times, score = pack('>dd', now, now), text_of(is_leased and lease_end or now)

  local states, payloads, keyed, touched, count = {}, {}, {}, {}, 0
  local letters, answered, taken = letters, #letters, arguments_taken
  for i = 1, #ids do
    local id, packed, payload = ids[i], ARGV[taken + 1], ARGV[taken + 2]
    taken = taken + 2
    if stored[i] then
      local existing = decode(id, stored[i])
      letters[answered + i] = 'e'
      values[#values + 1] = existing and existing.status == RUNNING and existing.token or NOBODY
    elseif refuse_inserts then
      letters[answered + i] = 'f'
    else
      local priority, crashes, _, name, key = unpack_from(PACKED_BY_NODE, packed)
      local index = index_for(name, status, 0, priority, crashes)
      local added = index.added
      local n = #added
      added[n + 1], added[n + 2] = score, is_leased and id or pack('>dc16', seq + i, id)
      if n == 0 then touched[index] = true end
      if key ~= '' then
        n = #keyed
        keyed[n + 1], keyed[n + 2] = '0', key_entry_of({ id = id, key = key, seq = seq + i })
      end
      count = count + 2
      states[count - 1], states[count] = id, pack('>c0c0c0d', head, packed, times, seq + i)
      payloads[count - 1], payloads[count] = id, payload
      letters[answered + i] = 'i'
    end
  end
  arguments_taken = taken

  call_each('HSET', PAYLOADS, payloads)
  call_each('HSET', STATES, states)
  call_each('ZADD', KEY_INDEX, keyed)
  write_indexes(touched)
  something_is_due = something_is_due or count > 0 and not is_leased
end

-- The lease, status, token, output's size, details and name. The last part of a state starts
-- this far in, but for the details' own length.
local BEFORE_SUCCESS, LAST_PART = '>c16xxxxxxxxBc8I4xxxI4c0xxxxxHc0', 45

-- The node packs each new state from the token to the details.
local function success_run()
  flush()
  local has_outputs
  has_outputs, position = unpack_from('>B', writes, position)
  local ids, stored = take_ids()
  local head, score = pack('>dB', now, SUCCESS), text_of(now)

  local states, outputs, cleared, touched, count = {}, {}, {}, {}, 0
  local letters, answered, taken = letters, #letters, arguments_taken
  local last_name, removed, added
  for i = 1, #ids do
    local id, state, packed = ids[i], stored[i], ARGV[taken + 1]
    taken = taken + 1 + has_outputs
    local ok, lease, status, token, output_size, details, name =
      pcall(unpack_from, BEFORE_SUCCESS, state)
    if ok and status == RUNNING and token == sub(packed, 1, 8) then
      if name ~= last_name then
        local old, new = index_for(name, RUNNING), index_for(name, SUCCESS)
        last_name, removed, added, touched[old], touched[new] = name, old.removed, new.added, true, true
      end
      local n = #added
      removed[n / 2 + 1], added[n + 1], added[n + 2] = id, score, id
      if has_outputs == 1 and ARGV[taken] ~= '' then
        n = #outputs
        outputs[n + 1], outputs[n + 2] = id, ARGV[taken]
      elseif output_size > 0 then
        cleared[#cleared + 1] = id
      end
      count = count + 2
      states[count - 1], states[count] = id, lease .. head .. packed .. sub(state, LAST_PART + #details)
      letters[answered + i] = 'd'
    else
      letters[answered + i] = 's'
    end
  end
  arguments_taken = taken

  call_each('HDEL', OUTPUTS, cleared)
  call_each('HSET', OUTPUTS, outputs)
  call_each('HSET', STATES, states)
  write_indexes(touched)
end
