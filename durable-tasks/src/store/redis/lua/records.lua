-- The start of every script: the keys, and records with the sorted sets that index them.
--
-- States, payloads and outputs are each in one hash, so that a batch is read and written with a
-- few commands. Changes gather in Lua until flush(). codec.rs reads the same layouts.

-- The first declared key sends the script to the slot that all the others share.
local FORMAT_KEY = KEYS[1]
local PREFIX = FORMAT_KEY:sub(1, -#'format' - 1)
local STATES, PAYLOADS, KEY_INDEX = PREFIX .. 'states', PREFIX .. 'payloads', PREFIX .. 'keys'
local OUTPUTS, DAMAGED, NODES = PREFIX .. 'outputs', PREFIX .. 'damaged', PREFIX .. 'nodes'

local PENDING, RUNNING, SUCCESS, FAILED, CANCELLED = 1, 2, 3, 4, 5
local STATUS_WORDS = { 'pending', 'running', 'success', 'failed', 'cancelled' }
local NOBODY = '\0\0\0\0\0\0\0\0'

-- A state has three parts, so that a run of writes can replace some and copy the others unread:
--   the lease: its owner and its end;
--   what a new state replaces: the time, status, token, output's size, priority, crashes, details;
--   the rest: blocked, the payload's size, name, key, slot, due time, creation time, arrival number.
-- An absent key, slot or output is ''; one that is present starts with a marker byte. The details
-- are what no script needs to read. The crashes have 256 added while the task is unprepared, which
-- gives it a lane of its own.
local LAYOUT = '>c8d' .. 'dBc8I4bHI4c0' .. 'BI4Hc0Hc0Hc0ddd'

local call, pack, unpack_from, pcall, unpack = redis.call, struct.pack, struct.unpack, pcall, unpack
local sub, ARGV = string.sub, ARGV

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Turning a number into text is slow, and a batch has few distinct times.
local texts = {}
local function text_of(number)
  local text = texts[number]
  if not text then
    text = string.format('%.0f', number)
    texts[number] = text
  end
  return text
end

-- Lua's unpack stops at about 8,000 values. The chunk is even, so pairs stay together.
local CHUNK = 2000
local function call_each(command, key, values)
  for first = 1, #values, CHUNK do
    call(command, key, unpack(values, first, math.min(first + CHUNK - 1, #values)))
  end
end

local function read_each(key, fields)
  if #fields <= CHUNK then
    return #fields > 0 and call('HMGET', key, unpack(fields)) or {}
  end
  local values = {}
  for first = 1, #fields, CHUNK do
    local part = call('HMGET', key, unpack(fields, first, math.min(first + CHUNK - 1, #fields)))
    for i = 1, #part do values[first + i - 1] = part[i] end
  end
  return values
end

-- A catalog is a hash from each index of one status that isn't empty to its task name.
local function catalog_of(status) return PREFIX .. 'indexes:' .. STATUS_WORDS[status] end

local indexes = {}
local function index_for(name, status, blocked, priority, crashes)
  local code = status
  if status == PENDING and blocked == 0 then code = 8 + (priority + 128) * 512 + crashes end
  local of_name = indexes[name]
  if not of_name then
    of_name = {}
    indexes[name] = of_name
  end
  local index = of_name[code]
  if not index then
    local kind = STATUS_WORDS[status]
    if status == PENDING then
      kind = blocked == 0 and 'lane:' .. priority .. ':' .. crashes or 'blocked'
    end
    index = {
      key = PREFIX .. kind .. ':' .. name, name = name, status = status, is_lane = code >= 8,
      added = {}, removed = {},
    }
    of_name[code] = index
  end
  return index
end

-- Members with one score sort by their bytes, so a pending task's starts with its arrival number.
local function member_of(record, index)
  return index.status == PENDING and pack('>d', record.seq) .. record.id or record.id
end

local function id_of(member) return sub(member, -16) end

local function key_entry_of(record)
  return pack('>Hc0d', #record.key, record.key, record.seq) .. record.id
end

-- Returns nil for a state that is missing or can't be read.
local function decode(id, state)
  if not state then return nil end
  local ok, owner, lease, updated, status, token, output_size, priority, crashes, details, blocked,
    size, name, key, slot, due, created, seq = pcall(unpack_from, LAYOUT, state)
  if not (ok and STATUS_WORDS[status]) then return nil end
  return {
    id = id, status = status, priority = priority, crashes = crashes, blocked = blocked, seq = seq,
    due = due, updated = updated, lease = lease, created = created, size = size, token = token,
    output_size = output_size, owner = owner, name = name, key = key, slot = slot,
    details = details,
    -- Where the server has it now.
    index = index_for(name, status, blocked, priority, crashes),
  }
end

local function encode(r)
  return pack(LAYOUT, r.owner, r.lease, r.updated, r.status, r.token, r.output_size, r.priority,
    r.crashes, #r.details, r.details, r.blocked, r.size, #r.name, r.name, #r.key, r.key, #r.slot,
    r.slot, r.due, r.created, r.seq)
end

local changed = {}
local function save(record)
  if not record.changed then
    record.changed = true
    changed[#changed + 1] = record
  end
end

-- Whether this script has made a task claimable, which other nodes would like to hear.
local something_is_due = false

local function note_shrunk(index)
  if call('EXISTS', index.key) == 0 then call('HDEL', catalog_of(index.status), index.key) end
end

-- Redis keeps a small sorted set as a list that each ZADD reads twice, and a set of running tasks is
-- small again and again. One long member, however briefly, makes it a skip list for good.
local TOO_LONG_FOR_A_LIST = string.rep(' ', 65)

-- Writes what has gathered in the `added` and `removed` of each index in this set.
local function write_indexes(touched)
  for index in pairs(touched) do
    call_each('ZREM', index.key, index.removed)
    local is_widened = index.status == RUNNING and #index.added >= 32
    if is_widened then call('ZADD', index.key, '0', TOO_LONG_FOR_A_LIST) end
    call_each('ZADD', index.key, index.added)
    if is_widened then call('ZREM', index.key, TOO_LONG_FOR_A_LIST) end
    if #index.added > 0 then
      call('HSET', catalog_of(index.status), index.key, index.name)
    else
      note_shrunk(index)
    end
    index.added, index.removed = {}, {}
  end
end

local function flush()
  if #changed == 0 then return end
  local states, payloads, outputs, gone, keyed, unkeyed, touched = {}, {}, {}, {}, {}, {}, {}
  local state_count = 0
  for i = 1, #changed do
    local record = changed[i]
    local id, status, old, new = record.id, record.status, record.index, nil
    if record.deleted then
      gone[#gone + 1] = id
      if record.key ~= '' then unkeyed[#unkeyed + 1] = key_entry_of(record) end
      if status == FAILED then call('HDEL', DAMAGED, id) end
    else
      new = index_for(record.name, status, record.blocked, record.priority, record.crashes)
      local score = status == PENDING and record.due or status == RUNNING and record.lease
        or record.updated
      local added, n = new.added, #new.added
      added[n + 1] = texts[score] or text_of(score)
      added[n + 2] = status == PENDING and member_of(record, new) or id
      touched[new] = true
      if new.is_lane and score <= now then something_is_due = true end

      states[state_count + 1], states[state_count + 2] = id, encode(record)
      state_count = state_count + 2
      if record.output == '' then
        call('HDEL', OUTPUTS, id)
      elseif record.output then
        n = #outputs
        outputs[n + 1], outputs[n + 2] = id, record.output
      end
      if record.payload then
        n = #payloads
        payloads[n + 1], payloads[n + 2], record.payload = id, record.payload, nil
        if record.key ~= '' then
          n = #keyed
          keyed[n + 1], keyed[n + 2] = '0', key_entry_of(record)
        end
      end
    end
    if old and old ~= new then
      old.removed[#old.removed + 1] = member_of(record, old)
      touched[old] = true
    end
    record.index, record.changed = new, false
  end
  changed = {}

  call_each('HDEL', STATES, gone)
  call_each('HDEL', PAYLOADS, gone)
  call_each('HDEL', OUTPUTS, gone)
  call_each('HSET', OUTPUTS, outputs)
  call_each('HSET', PAYLOADS, payloads)
  call_each('HSET', STATES, states)
  call_each('ZREM', KEY_INDEX, unkeyed)
  call_each('ZADD', KEY_INDEX, keyed)
  write_indexes(touched)
end

-- Makes a failed task of an index entry whose state is missing or unreadable.
local function set_aside(index, member, state)
  local id = id_of(member)
  if state then call('HSET', DAMAGED, id, state) end
  local reason = '\1the stored record is corrupt, and was moved to the hash ' .. DAMAGED
    .. '; the payload is untouched, so the task can be retried'
  local record = {
    id = id, status = FAILED, priority = 0, crashes = 0, blocked = 0, seq = 0, due = now,
    updated = now, lease = 0, created = now, size = call('HSTRLEN', PAYLOADS, id), token = NOBODY,
    output_size = 0, owner = NOBODY, name = index.name, key = '', slot = '',
    details = pack('>I4BBH', 0, 0, 0, 0) .. reason,
  }
  save(record)
  return record
end

-- The records that these members of an index stand for.
-- An entry that doesn't belong is removed, so that it can't stand at the head of its index forever.
local function read_indexed(index, members)
  local ids, records, strays, damaged = {}, {}, {}, {}
  for i = 1, #members do ids[i] = id_of(members[i]) end
  local states = read_each(STATES, ids)
  for i = 1, #ids do
    local record = decode(ids[i], states[i])
    if record and record.index == index then
      records[#records + 1] = record
    else
      strays[#strays + 1] = members[i]
      if not record then
        record = set_aside(index, members[i], states[i])
        damaged[#damaged + 1] = ids[i]
      end
    end
  end
  call_each('ZREM', index.key, strays)
  if #strays > 0 then note_shrunk(index) end
  return records, damaged
end
