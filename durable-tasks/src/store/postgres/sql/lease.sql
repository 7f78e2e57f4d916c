-- ARRAY(..) is run once. As a join or an IN, the locking subquery might be run again for each row,
-- and take more than its limit.
UPDATE durable_tasks
SET status = 'running', update_time = $2, lease_time = $3, lease_token = $4, lease_owner = $5
WHERE namespace = $1 AND id = ANY (ARRAY(
    SELECT id FROM (
        SELECT due.id, sum(due.size) OVER (ROWS UNBOUNDED PRECEDING) - due.size AS bytes_before
        FROM unnest($8, $9, $10, $11, $12) AS take (task_class, priority, crash_count, waits_for, most)
        CROSS JOIN LATERAL (
            SELECT id, coalesce(octet_length(task_data), octet_length(task_data_binary))
                + coalesce(octet_length(output), 0) AS size
            FROM durable_tasks
            WHERE status = 'pending' AND namespace = $1 AND waits_for = take.waits_for
                AND task_class = take.task_class AND priority = take.priority
                AND crash_count = take.crash_count AND next_retry_time <= $6
            ORDER BY next_retry_time, seq
            LIMIT take.most
            FOR UPDATE SKIP LOCKED
        ) AS due
    ) AS sized
    WHERE bytes_before < $7
))
RETURNING
