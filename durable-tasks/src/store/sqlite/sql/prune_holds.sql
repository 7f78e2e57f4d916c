DELETE FROM durable_tasks_holds WHERE rowid IN (
    SELECT rowid FROM durable_tasks_holds WHERE namespace = ?1 AND end_time <= ?2 LIMIT ?3)
