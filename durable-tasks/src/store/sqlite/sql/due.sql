FROM durable_tasks INDEXED BY durable_tasks_pending
WHERE status = 'pending' AND namespace = ?1 AND blocked = 0 AND unprepared = ?6
    AND task_class = ?2 AND priority = ?3 AND crash_count = ?4 AND next_retry_time <= ?5
ORDER BY next_retry_time, seq
