-- The ids are also a condition of their own, so that the rows are found by the primary key.
UPDATE durable_tasks AS task
SET status = new.status, priority = new.priority, retry_count = new.retry_count,
    crash_count = new.crash_count, last_error = new.last_error, output = new.output,
    output_binary = new.output_binary, update_time = new.update_time,
    next_retry_time = coalesce(new.due, task.next_retry_time)
FROM unnest($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) AS new (
    id, was, token, lease_bound, status, priority, retry_count, crash_count, last_error,
    output, output_binary, update_time, due)
WHERE task.namespace = $1 AND task.id = ANY ($2)
    AND task.id = new.id AND task.status = new.was AND task.lease_token = new.token
    AND (task.lease_time > new.lease_bound) IS NOT TRUE
RETURNING task.id
