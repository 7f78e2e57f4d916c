UPDATE durable_tasks SET status = 'failed', update_time = ?2, last_error = ?3 WHERE seq = ?1
