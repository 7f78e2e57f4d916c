-- OR IGNORE rather than an upsert: a statement that can't abort needs no journal of its own.
INSERT OR IGNORE INTO durable_tasks (
    namespace, id, task_class, task_key, status, priority, retry_count, crash_count,
    create_time, update_time, next_retry_time, lease_time, lease_token, lease_owner,
    slot, blocked, last_error, output, task_data, unprepared, key_rule, progress, trace_context)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?19, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18,
    ?20, ?21, ?22, ?23)
