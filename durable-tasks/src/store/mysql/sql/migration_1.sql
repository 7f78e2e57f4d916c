-- MySQL can't roll these statements back, so each may be run again. Times are UTC. Text is compared
-- as bytes, trailing spaces included, by a collation that MySQL and MariaDB name differently.
-- Each column but the name and the arguments has a default, so that a task can be inserted by hand.
CREATE TABLE IF NOT EXISTS durable_tasks (
    seq              BIGINT        NOT NULL AUTO_INCREMENT,
    id               VARCHAR(36)   NOT NULL DEFAULT (UUID()),
    namespace        VARCHAR(128)  NOT NULL DEFAULT 'default',
    task_class       VARCHAR(255)  NOT NULL,
    task_key         VARCHAR(2048),
    status           VARCHAR(9)    NOT NULL DEFAULT 'pending',
    priority         TINYINT       NOT NULL DEFAULT 0,
    retry_count      BIGINT        NOT NULL DEFAULT 0,
    crash_count      SMALLINT      NOT NULL DEFAULT 0,
    create_time      DATETIME(3)   NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
    update_time      DATETIME(3)   NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
    next_retry_time  DATETIME(3)   NOT NULL DEFAULT (UTC_TIMESTAMP(3)),
    lease_time       DATETIME(3),
    lease_token      BIGINT        NOT NULL DEFAULT 0,
    lease_owner      BIGINT,
    slot             VARBINARY(1024),
    blocked          TINYINT       NOT NULL DEFAULT 0,
    unprepared       TINYINT       NOT NULL DEFAULT 1,
    -- One number for both, so that the tasks that are in some lane are one range of an index.
    waits_for        TINYINT       AS (IF(unprepared, 1, IF(blocked, 2, 0))) STORED,
    key_rule         VARCHAR(16),
    progress         VARCHAR(41),
    trace_context    TEXT,
    last_error       TEXT,
    -- Not JSON, which would change the bytes. A binary column is read if its text column is null.
    task_data        LONGTEXT,
    task_data_binary LONGBLOB,
    output           LONGTEXT,
    output_binary    LONGBLOB,
    -- LENGTH reads the whole value, and there are no partial indexes.
    data_size        BIGINT        AS (COALESCE(LENGTH(task_data), LENGTH(task_data_binary))) STORED,
    output_size      BIGINT        AS (COALESCE(LENGTH(output), LENGTH(output_binary), 0)) STORED,
    finish_time      DATETIME(3)   AS (IF(status IN ('success', 'cancelled'), update_time, NULL)) STORED,
    CONSTRAINT `id is a lowercase UUID with hyphens` CHECK (
        id REGEXP '^[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}$'),
    CONSTRAINT `status is pending, running, success, failed or cancelled` CHECK (
        status IN ('pending', 'running', 'success', 'failed', 'cancelled')),
    CONSTRAINT `the counts are in range` CHECK (
        retry_count BETWEEN 0 AND 4294967295 AND crash_count BETWEEN 0 AND 255),
    CONSTRAINT `task_data is given` CHECK (task_data IS NOT NULL OR task_data_binary IS NOT NULL),
    -- A duplicate in any other unique key would lock the gap beside it, and stop other inserts.
    PRIMARY KEY (id, namespace),
    KEY durable_tasks_seq (seq),
    KEY durable_tasks_lane (
        namespace, status, waits_for, task_class, priority, crash_count, next_retry_time, seq),
    KEY durable_tasks_finished (namespace, finish_time),
    KEY durable_tasks_key (task_key(200)),
    KEY durable_tasks_slot (slot, task_class, namespace, blocked, seq)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4
  /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */;

-- A row to lock for each slot that is being changed. It stays while a unique slot is held.
CREATE TABLE IF NOT EXISTS durable_tasks_slots (
    namespace  VARCHAR(128)    NOT NULL,
    task_class VARCHAR(255)    NOT NULL,
    slot       VARBINARY(1024) NOT NULL,
    id         VARCHAR(36),
    end_time   DATETIME(3),
    PRIMARY KEY (namespace, task_class, slot),
    KEY durable_tasks_slots_end (namespace, end_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4
  /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */;

CREATE TABLE IF NOT EXISTS durable_tasks_cells (
    namespace VARCHAR(128) NOT NULL,
    name      VARCHAR(255) NOT NULL,
    version   BIGINT       NOT NULL,
    value     LONGBLOB     NOT NULL,
    PRIMARY KEY (namespace, name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4
  /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */;

CREATE TABLE IF NOT EXISTS durable_tasks_nodes (
    namespace   VARCHAR(128) NOT NULL,
    node        BIGINT       NOT NULL,
    update_time DATETIME(3)  NOT NULL,
    report      LONGBLOB     NOT NULL,
    PRIMARY KEY (namespace, node)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET utf8mb4
  /*!80017 COLLATE utf8mb4_0900_bin */ /*M! COLLATE utf8mb4_nopad_bin */;
