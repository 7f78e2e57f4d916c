CREATE TABLE IF NOT EXISTS durable_tasks_format (
    only_row    INTEGER PRIMARY KEY CHECK (only_row = 1),
    version     INTEGER NOT NULL,
    min_version INTEGER NOT NULL,
    heartbeats  INTEGER NOT NULL DEFAULT 0
) STRICT;

INSERT OR IGNORE INTO durable_tasks_format (only_row, version, min_version) VALUES (1, 0, 0);
