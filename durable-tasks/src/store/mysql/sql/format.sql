CREATE TABLE IF NOT EXISTS durable_tasks_format (
    only_row    SMALLINT PRIMARY KEY CHECK (only_row = 1),
    version     INT      NOT NULL,
    min_version INT      NOT NULL
) ENGINE = InnoDB;

INSERT IGNORE INTO durable_tasks_format VALUES (1, 0, 0);
