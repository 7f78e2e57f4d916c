-- Each column but the name and the arguments has a default, so that a task can be inserted by hand.
CREATE TABLE durable_tasks (
    seq              bigint         GENERATED ALWAYS AS IDENTITY,
    id               uuid           NOT NULL DEFAULT gen_random_uuid(),
    namespace        text           COLLATE "C" NOT NULL DEFAULT 'default',
    task_class       text           COLLATE "C" NOT NULL,
    task_key         text           COLLATE "C",
    status           text           COLLATE "C" NOT NULL DEFAULT 'pending',
    priority         smallint       NOT NULL DEFAULT 0,
    retry_count      bigint         NOT NULL DEFAULT 0,
    crash_count      smallint       NOT NULL DEFAULT 0,
    create_time      timestamptz(3) NOT NULL DEFAULT now(),
    update_time      timestamptz(3) NOT NULL DEFAULT now(),
    next_retry_time  timestamptz(3) NOT NULL DEFAULT now(),
    lease_time       timestamptz(3),
    lease_token      bigint         NOT NULL DEFAULT 0,
    lease_owner      bigint,
    slot             bytea,
    blocked          smallint       NOT NULL DEFAULT 0,
    unprepared       smallint       NOT NULL DEFAULT 1,
    -- One number for both, so that the tasks that are in some lane are one range of an index.
    waits_for        smallint       GENERATED ALWAYS AS (
        CASE WHEN unprepared <> 0 THEN 1 WHEN blocked <> 0 THEN 2 ELSE 0 END) STORED,
    key_rule         text,
    progress         text,
    trace_context    text,
    last_error       text,
    -- Not jsonb, which would change the bytes. A binary column is read if its text column is null.
    task_data        text,
    task_data_binary bytea,
    output           text,
    output_binary    bytea,
    CONSTRAINT durable_tasks_id PRIMARY KEY (id, namespace),
    CONSTRAINT "status is pending, running, success, failed or cancelled" CHECK (
        status IN ('pending', 'running', 'success', 'failed', 'cancelled')),
    CONSTRAINT "priority and the counts are in range" CHECK (
        priority BETWEEN -128 AND 127 AND retry_count BETWEEN 0 AND 4294967295
        AND crash_count BETWEEN 0 AND 255),
    CONSTRAINT "task_data is given" CHECK (task_data IS NOT NULL OR task_data_binary IS NOT NULL)
) WITH (
    -- Every task leaves dead rows, and claims step over those until they are vacuumed.
    autovacuum_vacuum_scale_factor = 0.02,
    -- Truncating locks the whole table.
    vacuum_truncate = false
);

-- A SQL_ASCII database would take a row that isn't UTF-8, and then fail every statement that returns
-- it. Any other is spared the cost of this on each write.
DO $$ BEGIN
    IF current_setting('server_encoding') = 'SQL_ASCII' THEN
        ALTER TABLE durable_tasks ADD CONSTRAINT "text is UTF-8" CHECK (
            convert_to(concat_ws(' ', task_class, task_key, last_error, key_rule, progress,
                trace_context), 'UTF8') IS NOT NULL);
    END IF;
END $$;

-- Each task is in one of the next four.
CREATE INDEX durable_tasks_pending
    ON durable_tasks (namespace, waits_for, task_class, priority, crash_count, next_retry_time, seq)
    WHERE status = 'pending';
CREATE INDEX durable_tasks_running ON durable_tasks (namespace, task_class)
    WHERE status = 'running';
CREATE INDEX durable_tasks_failed ON durable_tasks (namespace, update_time, seq, task_class)
    WHERE status = 'failed';
CREATE INDEX durable_tasks_finished
    ON durable_tasks (namespace, update_time, seq, status, task_class)
    WHERE status IN ('success', 'cancelled');

-- So that listing the few doesn't pass over all the successes.
CREATE INDEX durable_tasks_cancelled ON durable_tasks (namespace, update_time, seq, task_class)
    WHERE status = 'cancelled';
CREATE INDEX durable_tasks_key ON durable_tasks (namespace, task_key, seq)
    WHERE task_key IS NOT NULL;
CREATE INDEX durable_tasks_slot ON durable_tasks (namespace, task_class, slot, blocked, seq)
    WHERE slot IS NOT NULL;

-- A row to lock for each slot that is being changed. It stays while a unique slot is held.
CREATE TABLE durable_tasks_slots (
    namespace  text  COLLATE "C" NOT NULL,
    task_class text  COLLATE "C" NOT NULL,
    slot       bytea NOT NULL,
    id         uuid,
    end_time   timestamptz(3),
    PRIMARY KEY (namespace, task_class, slot)
);

CREATE INDEX durable_tasks_slots_end ON durable_tasks_slots (namespace, end_time)
    WHERE end_time IS NOT NULL;

CREATE TABLE durable_tasks_cells (
    namespace text   COLLATE "C" NOT NULL,
    name      text   COLLATE "C" NOT NULL,
    version   bigint NOT NULL,
    value     bytea  NOT NULL,
    PRIMARY KEY (namespace, name)
);

CREATE TABLE durable_tasks_nodes (
    namespace   text           COLLATE "C" NOT NULL,
    node        bigint         NOT NULL,
    update_time timestamptz(3) NOT NULL,
    report      bytea          NOT NULL,
    PRIMARY KEY (namespace, node)
);
