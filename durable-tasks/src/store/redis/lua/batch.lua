-- The start of the script that commits: its arguments, and its reply so far.
--
-- ARGV: the format that the node knows, its id, '1' to refuse inserts, and the packed steps; then
-- the ids and bodies that the steps take, in their order.
-- Reply: a letter per write; the values that go with some letters; the ids set aside as corrupt.

local min_version = tonumber(call('HGET', FORMAT_KEY, 'min_version')) or 0
if min_version > tonumber(ARGV[1]) then return redis.error_reply('LOCKEDOUT ' .. min_version) end

local node, refuse_inserts, writes = ARGV[2], ARGV[3] == '1', ARGV[4]
local position, arguments_taken = 1, 4
local letters, values, corrupt_ids = {}, {}, {}

-- Reads a count, takes that many ids, and gives their states too.
local function take_ids()
  local count
  count, position = unpack_from('>I4', writes, position)
  local ids = { unpack(ARGV, arguments_taken + 1, arguments_taken + count) }
  arguments_taken = arguments_taken + count
  return ids, read_each(STATES, ids)
end

local function reserve_seqs(count) return call('INCRBY', PREFIX .. 'seq', count) - count end
