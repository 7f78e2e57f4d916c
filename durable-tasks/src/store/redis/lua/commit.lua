-- The end of the script that commits: takes each step in turn.

local steps = {
  insert, set, renew, delete, cell, claim, prune, heartbeat, follow_up, report, begin_group,
  insert_run, success_run,
}
while position <= #writes do
  local step = steps[writes:byte(position)]
  position = position + 1
  local letter, value = step()
  if letter then letters[#letters + 1] = letter end
  if value then values[#values + 1] = value end
end
flush()

-- The signal is a hint, so an ACL user without the channel does without.
local channel = PREFIX .. 'due'
if something_is_due and redis.acl_check_cmd('PUBLISH', channel, node) then
  call('PUBLISH', channel, node)
end
return { table.concat(letters), values, corrupt_ids }
