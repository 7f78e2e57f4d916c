-- The holder, or if there is none, the next in line.
SELECT seq, id, blocked FROM durable_tasks INDEXED BY durable_tasks_slot
WHERE namespace = ?1 AND task_class = ?2 AND slot = ?3
ORDER BY blocked, seq
LIMIT 1
