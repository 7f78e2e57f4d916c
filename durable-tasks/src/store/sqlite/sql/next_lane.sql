-- One seek per lane. It is >= because, for > on a row value, SQLite steps over the equal entries.
-- The + drops the cast's affinity, which would end the seek at that column.
SELECT task_class, priority, crash_count, unprepared, next_retry_time
FROM durable_tasks INDEXED BY durable_tasks_pending
WHERE status = 'pending' AND namespace = ?1 AND blocked = 0
    AND (unprepared, task_class, priority, crash_count) >= (?5, +CAST(?2 AS TEXT), ?3, ?4)
ORDER BY unprepared, task_class, priority, crash_count, next_retry_time
LIMIT 1
