FROM durable_tasks INDEXED BY durable_tasks_id
WHERE id = ?7 AND namespace = ?1 AND status = 'pending' AND blocked = 0 AND unprepared = ?6
    AND task_class = ?2 AND priority = ?3 AND crash_count = ?4 AND next_retry_time <= ?5
