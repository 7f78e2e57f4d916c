-- As insert.sql, for a new task that is in no way special. Each value that is bound costs time.
INSERT OR IGNORE INTO durable_tasks (
    namespace, id, task_class, task_key, status, create_time, update_time, next_retry_time,
    lease_time, lease_token, lease_owner, task_data, unprepared)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?6, ?7, ?8, ?9, ?10, ?11, 0)
