-- In the order of the index: a filesort would lock every candidate.
FROM durable_tasks /* by lane */
WHERE namespace = ? AND status = 'pending' AND waits_for = ?
    AND task_class = ? AND priority = ? AND crash_count = ? AND next_retry_time <= ?
ORDER BY next_retry_time, seq
LIMIT ?
