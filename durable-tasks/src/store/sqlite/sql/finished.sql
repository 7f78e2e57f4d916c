FROM durable_tasks INDEXED BY durable_tasks_finished
WHERE (status = 'success' OR status = 'cancelled') AND namespace = ?1
