-- One seek per lane. Spelt out, because a comparison of rows wouldn't narrow the index range.
FROM durable_tasks /* by lane */
WHERE namespace = ? AND status = 'pending'
    AND (waits_for > ? AND waits_for < 2
        OR waits_for = ? AND (task_class > ?
            OR task_class = ? AND priority > ?
            OR task_class = ? AND priority = ? AND crash_count > ?))
ORDER BY waits_for, task_class, priority, crash_count, next_retry_time
LIMIT 1
