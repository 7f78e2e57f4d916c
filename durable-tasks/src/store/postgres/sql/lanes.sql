-- One seek per lane, and a count that stops where `LaneSurvey::count_limit` says.
WITH RECURSIVE lane AS (
    (SELECT task_class, priority, crash_count, waits_for, next_retry_time FROM durable_tasks
     WHERE status = 'pending' AND namespace = $1 AND waits_for < 2
     ORDER BY waits_for, task_class, priority, crash_count, next_retry_time LIMIT 1)
    UNION ALL
    SELECT next.* FROM lane CROSS JOIN LATERAL (
        SELECT task_class, priority, crash_count, waits_for, next_retry_time FROM durable_tasks
        WHERE status = 'pending' AND namespace = $1 AND waits_for < 2
            AND (waits_for, task_class, priority, crash_count)
                > (lane.waits_for, lane.task_class, lane.priority, lane.crash_count)
        ORDER BY waits_for, task_class, priority, crash_count, next_retry_time LIMIT 1
    ) AS next
)
SELECT task_class, priority, crash_count, waits_for, next_retry_time, (
    SELECT count(*) FROM (
        SELECT FROM durable_tasks
        WHERE status = 'pending' AND namespace = $1 AND waits_for = lane.waits_for
            AND task_class = lane.task_class AND priority = lane.priority
            AND crash_count = lane.crash_count
            AND next_retry_time BETWEEN lane.next_retry_time AND $2
        ORDER BY next_retry_time
        LIMIT (SELECT least($3, greatest($4, $5 / greatest(count(*), 1)))
               FROM lane WHERE next_retry_time <= $2)
    ) AS due)
FROM lane
