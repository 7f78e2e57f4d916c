UPDATE OR FAIL durable_tasks
SET status = ?5, priority = ?6, retry_count = ?7, crash_count = ?8, last_error = ?9,
    output = coalesce(?10, iif(?5 = 'success', NULL, output)),
    update_time = ?11, next_retry_time = coalesce(?12, next_retry_time),
    unprepared = ?13, key_rule = ?14, progress = ?15, lease_token = coalesce(?16, lease_token)
WHERE seq = ?1 AND status = ?2 AND lease_token = ?3 AND (?4 IS NULL OR ifnull(lease_time, '') <= ?4)
