UPDATE OR FAIL durable_tasks
SET status = 'running', update_time = ?2, lease_time = ?3, lease_token = ?4, lease_owner = ?5
WHERE seq IN (SELECT value FROM json_each(?1))
