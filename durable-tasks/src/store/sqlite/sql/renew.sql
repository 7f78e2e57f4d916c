UPDATE OR FAIL durable_tasks SET lease_time = ?3
WHERE seq = ?1 AND status = 'running' AND lease_token = ?2
