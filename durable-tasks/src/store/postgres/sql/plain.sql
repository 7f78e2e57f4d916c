-- Ends runs in success and adds tasks. With no row in `clock`, this node is locked out.
WITH clock AS MATERIALIZED (
    SELECT date_trunc('milliseconds', statement_timestamp()) AS now
    FROM durable_tasks_format WHERE min_version <= $2
), ended AS (
    UPDATE durable_tasks AS task
    SET status = 'success', update_time = (TABLE clock), priority = run.priority,
        retry_count = run.failures, crash_count = run.crashes, last_error = run.error,
        output = run.output, output_binary = NULL, unprepared = 0, key_rule = NULL, progress = NULL
    FROM unnest($4, $5, $6, $7, $8, $9, $10) AS run (id, token, priority, failures, crashes, error, output)
    -- As in rows.rs, so that the rows can only be found by the primary key.
    WHERE task.id = ANY ($4) AND task.id = run.id AND task.namespace = $1
        AND (task.status = 'running') IS TRUE AND task.lease_token = run.token AND EXISTS (TABLE clock)
    RETURNING task.id
), added AS (
    INSERT INTO durable_tasks (
        namespace, id, task_class, task_key, status, priority, create_time, update_time,
        next_retry_time, lease_time, lease_token, lease_owner, unprepared, trace_context,
        task_data, task_data_binary)
    SELECT $1, id, name, key, CASE WHEN lease IS NULL THEN 'pending' ELSE 'running' END, priority,
        (TABLE clock), (TABLE clock), (TABLE clock) + delay * interval '1 millisecond',
        (TABLE clock) + lease * interval '1 millisecond', token, CASE WHEN lease IS NOT NULL THEN $3 END,
        0, trace, data, binary_data
    FROM unnest($11, $12, $13, $14, $15, $16, $17, $18, $19, $20)
        AS new (id, name, key, priority, delay, lease, token, trace, data, binary_data)
    WHERE EXISTS (TABLE clock)
    ON CONFLICT (id, namespace) DO NOTHING
    RETURNING id
)
SELECT ARRAY(TABLE ended UNION ALL TABLE added) FROM clock
