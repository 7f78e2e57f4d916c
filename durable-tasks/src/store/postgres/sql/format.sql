CREATE TABLE IF NOT EXISTS durable_tasks_format (
    only_row    smallint PRIMARY KEY CHECK (only_row = 1),
    version     integer  NOT NULL,
    min_version integer  NOT NULL
);

INSERT INTO durable_tasks_format VALUES (1, 0, 0) ON CONFLICT DO NOTHING;
