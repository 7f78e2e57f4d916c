-- Times are UTC text, which sorts as time does. Each column but the name and the arguments has a
-- default, so that a task can be inserted by hand.
CREATE TABLE durable_tasks (
    seq             INTEGER PRIMARY KEY,
    namespace       TEXT    NOT NULL DEFAULT 'default',
    id              TEXT    NOT NULL DEFAULT (lower(printf('%s-%s-%s-%s-%s',
                        hex(randomblob(4)), hex(randomblob(2)), hex(randomblob(2)),
                        hex(randomblob(2)), hex(randomblob(6))))),
    task_class      TEXT    NOT NULL,
    task_key        TEXT,
    status          TEXT    NOT NULL DEFAULT 'pending',
    priority        INTEGER NOT NULL DEFAULT 0 CHECK (priority BETWEEN -128 AND 127),
    retry_count     INTEGER NOT NULL DEFAULT 0,
    crash_count     INTEGER NOT NULL DEFAULT 0 CHECK (crash_count BETWEEN 0 AND 255),
    create_time     TEXT    NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f')),
    update_time     TEXT    NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f')),
    next_retry_time TEXT    NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f')),
    lease_time      TEXT,
    lease_token     INTEGER NOT NULL DEFAULT 0,
    lease_owner     INTEGER,
    slot            TEXT,
    blocked         INTEGER NOT NULL DEFAULT 0,
    unprepared      INTEGER NOT NULL DEFAULT 1 CHECK (unprepared BETWEEN 0 AND 1),
    key_rule        TEXT,
    progress        TEXT,
    trace_context   TEXT,
    last_error      TEXT,
    output          ANY,
    -- Last, so that reading the other columns never walks through a large payload.
    task_data       ANY     NOT NULL,
    CONSTRAINT "id is a lowercase UUID with hyphens" CHECK (length(id) = 36 AND id = lower(id)),
    -- Not IN, for which SQLite builds a temporary table on each write.
    CONSTRAINT "status is pending, running, success, failed or cancelled" CHECK (
        status = 'running' OR status = 'success' OR status = 'pending'
        OR status = 'failed' OR status = 'cancelled'),
    CONSTRAINT "next_retry_time is UTC, written as YYYY-MM-DD HH:MM:SS" CHECK (
        next_retry_time GLOB '????-??-?? ??:??*')
) STRICT;

CREATE UNIQUE INDEX durable_tasks_id ON durable_tasks (id, namespace);

-- Each task is in one of the next four. They end in seq, as every SQLite index does.
CREATE INDEX durable_tasks_pending ON durable_tasks (
    namespace, blocked, unprepared, task_class, priority, crash_count, next_retry_time)
    WHERE status = 'pending';
CREATE INDEX durable_tasks_running ON durable_tasks (namespace, task_class)
    WHERE status = 'running';
CREATE INDEX durable_tasks_failed ON durable_tasks (namespace, update_time, seq, task_class)
    WHERE status = 'failed';
CREATE INDEX durable_tasks_finished ON durable_tasks (
    namespace, update_time, seq, status, task_class)
    WHERE status = 'success' OR status = 'cancelled';

-- So that listing the few doesn't pass over all the successes.
CREATE INDEX durable_tasks_cancelled ON durable_tasks (namespace, update_time, seq, task_class)
    WHERE status = 'cancelled';
CREATE INDEX durable_tasks_key ON durable_tasks (namespace, task_key)
    WHERE task_key IS NOT NULL;
CREATE INDEX durable_tasks_slot ON durable_tasks (namespace, task_class, slot, blocked)
    WHERE slot IS NOT NULL;

-- Unique slots that stay taken for a time, even after their task is gone.
CREATE TABLE durable_tasks_holds (
    namespace  TEXT NOT NULL,
    task_class TEXT NOT NULL,
    slot       TEXT NOT NULL,
    id         TEXT NOT NULL,
    end_time   TEXT NOT NULL,
    PRIMARY KEY (namespace, task_class, slot)
) STRICT;

CREATE INDEX durable_tasks_holds_end ON durable_tasks_holds (namespace, end_time);

CREATE TABLE durable_tasks_cells (
    namespace TEXT    NOT NULL,
    name      TEXT    NOT NULL,
    version   INTEGER NOT NULL,
    value     BLOB    NOT NULL,
    PRIMARY KEY (namespace, name)
) STRICT, WITHOUT ROWID;

CREATE TABLE durable_tasks_nodes (
    namespace   TEXT    NOT NULL,
    node        INTEGER NOT NULL,
    update_time TEXT    NOT NULL,
    report      BLOB    NOT NULL,
    PRIMARY KEY (namespace, node)
) STRICT, WITHOUT ROWID;
