-- ARRAY(..) is run once. As a join or an IN, the locking subquery might be run again for each row,
-- and take more than its limit.
WITH clock AS MATERIALIZED (
    SELECT date_trunc('milliseconds', statement_timestamp()) AS now
    FROM durable_tasks_format WHERE min_version <= $2
)
UPDATE durable_tasks
SET status = 'running', update_time = (TABLE clock), lease_token = $4, lease_owner = $5,
    lease_time = (SELECT now + $3 * interval '1 millisecond' FROM clock),
    -- Unless one of its inputs is assigned, PostgreSQL 18 parses `waits_for` again for each row.
    blocked = blocked
WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM (
        SELECT due.ctid, sum(due.size) OVER (ROWS UNBOUNDED PRECEDING) - due.size AS bytes_before
        FROM unnest($8, $9, $10, $11, $12, $13)
            AS take (task_class, priority, crash_count, waits_for, most, due_from)
        CROSS JOIN LATERAL (
            SELECT ctid, coalesce(octet_length(task_data), octet_length(task_data_binary))
                + coalesce(octet_length(output), 0) AS size
            FROM durable_tasks
            WHERE status = 'pending' AND namespace = $1 AND waits_for = take.waits_for
                AND task_class = take.task_class AND priority = take.priority
                AND crash_count = take.crash_count
                -- Until a vacuum, the index keeps an entry for every task that was claimed.
                AND next_retry_time >= coalesce(take.due_from, '-infinity')
                AND next_retry_time <= (SELECT coalesce($6, now) FROM clock)
            ORDER BY next_retry_time, seq
            LIMIT take.most
            FOR UPDATE SKIP LOCKED
        ) AS due
    ) AS sized
    WHERE bytes_before < $7
))
RETURNING
