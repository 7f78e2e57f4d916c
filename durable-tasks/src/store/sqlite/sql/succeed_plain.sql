-- As set.sql, for the first run of a task that is in no way special. It assigns less, and so has
-- fewer constraints to check. It matches no row whose other columns would have to change.
UPDATE OR FAIL durable_tasks SET status = 'success', output = ?3, update_time = ?4
WHERE seq = ?1 AND status = 'running' AND lease_token = ?2
    AND priority = 0 AND retry_count = 0 AND crash_count = 0 AND unprepared = 0
    AND last_error IS NULL AND key_rule IS NULL AND progress IS NULL
