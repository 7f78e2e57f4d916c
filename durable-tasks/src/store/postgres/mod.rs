//! The PostgreSQL store. Each kind of write in a batch is one statement over arrays.
//!
//! But for the [`express`] connections, it keeps nothing in the session: every statement is unnamed and
//! inside a transaction, and every setting is local to that. So it works behind PgBouncer in
//! transaction mode.

mod arguments;
mod checks;
mod error;
mod express;
mod lease;
mod notify;
mod plain;
mod pooler;
mod rows;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgConnection, PgPoolOptions, PgRow};
use sqlx::{AssertSqlSafe, Executor, Postgres, Row as _};
use tokio::sync::Notify;

use self::arguments::Statement;
use super::format::Migrations;
use super::sql::{
    self, Change, Connections, Dialect, Failure, NewRow, Purpose, Result, Row, Scope, Session,
    Shortcut, Value,
};
use super::walk::Walk;
use super::{Claim, LaneSurvey, Migration, Take};
use crate::record::{Record, Status, TaskId};

/// A queue's table grows and shrinks faster than its statistics follow, so the planner is left no
/// choice but the indexes: these are turned off. With choices ruled out, its cost estimates would
/// set off the JIT.
const BY_INDEX: [&str; 7] = [
    "enable_seqscan",
    "enable_bitmapscan",
    "enable_sort",
    "enable_hashagg",
    "enable_nestloop",
    "enable_mergejoin",
    "jit",
];
/// How many milliseconds a write waits for a locked row.
const LOCK_TIMEOUT: &str = "20";

macro_rules! select_format {
    ($more:literal) => {
        concat!(
            "SELECT min_version, floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint, 1",
            $more,
            " FROM durable_tasks_format"
        )
    };
}

#[async_trait]
impl Dialect for Postgres {
    const MIGRATIONS: &'static [Migration] =
        &[Migration { script: include_str!("sql/migration_1.sql"), locks_out_older: true }];
    const FORMAT_TABLE: &'static str = include_str!("sql/format.sql");
    const EXAMPLE_URL: &'static str = "postgres://user:password@host:5432/database";
    const URL_OPTIONS: [&'static [&'static str]; 2] = [
        &["sslrootcert", "sslcert", "sslkey", "ssl-root-cert", "ssl-ca", "ssl-cert", "ssl-key"],
        &[
            "sslmode",
            "ssl-mode",
            "host",
            "hostaddr",
            "port",
            "dbname",
            "user",
            "password",
            "application_name",
            "options",
            "statement-cache-capacity",
        ],
    ];

    const JOIN_TRANSACTION: &'static str = select_format!(", pg_current_xact_id(), 1000000000");
    const LOCK_ROWS: &'static str = "FOR UPDATE";
    const LOCKS_BEFORE_INSERTING: bool = false;
    const OR_LOCK_SLOT: &'static str =
        "ON CONFLICT (namespace, task_class, slot) DO UPDATE SET id = durable_tasks_slots.id";
    const DELETE: &'static str = "DELETE FROM durable_tasks WHERE namespace = ? AND id IN ?";
    const DELETE_SLOTS: &'static str = "DELETE FROM durable_tasks_slots";
    const PRUNE_HOLDS: &'static str = "DELETE FROM durable_tasks_slots WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM durable_tasks_slots WHERE namespace = ? AND end_time <= ?
        ORDER BY end_time LIMIT ? FOR UPDATE SKIP LOCKED))";
    const FINISHED: [&'static str; 2] = ["status IN ('success', 'cancelled')", "update_time"];
    // Converting to SQL_ASCII changes no byte.
    const BODIES: [&'static str; 2] = [
        "coalesce(convert_to(task_data, 'SQL_ASCII'), task_data_binary)",
        "coalesce(convert_to(output, 'SQL_ASCII'), output_binary)",
    ];
    const SIZES: [&'static str; 2] = [
        "coalesce(octet_length(task_data), octet_length(task_data_binary))",
        "coalesce(octet_length(output), octet_length(output_binary), 0)",
    ];

    fn label(options: &PgConnectOptions) -> String {
        let host = options.get_socket().map(|folder| folder.display().to_string());
        let host = host.as_deref().unwrap_or(options.get_host());
        let database = options.get_database().unwrap_or(options.get_username());
        format!("postgres://{host}:{}/{database}", options.get_port())
    }

    fn walk(status: Status) -> Walk {
        const NUMBER: &str = "CAST(? AS bigint)";
        const TIME: &str = "CAST(? AS timestamptz)";
        let (ranges, order, is_backwards): (&[_], &[_], _) = match status {
            Status::Pending => (
                &["waits_for = 0", "waits_for = 1", "waits_for = 2"],
                &[
                    ("task_class", "?"),
                    ("priority", NUMBER),
                    ("crash_count", NUMBER),
                    ("next_retry_time", TIME),
                    ("seq", NUMBER),
                ],
                false,
            ),
            Status::Running => (&["TRUE"], &[("task_class", "?"), ("seq", NUMBER)], false),
            _ => (&["TRUE"], &[("update_time", TIME), ("seq", NUMBER)], true),
        };
        Walk { ranges, order, is_backwards }
    }

    /// PgBouncer refuses `extra_float_digits` unless it is told to ignore it.
    fn own_options(options: PgConnectOptions) -> PgConnectOptions {
        let name = options.get_application_name().unwrap_or("durable-tasks").to_owned();
        options.extra_float_digits(None).application_name(&name)
    }

    async fn check_server(connection: &mut PgConnection, label: &str) -> Result<usize> {
        checks::check(connection, label).await.map(|()| usize::MAX)
    }

    async fn migrate(connection: &mut PgConnection, migrations: &Migrations) -> Result<()> {
        // The lock's number is "durable" in ASCII.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED;
                     SET LOCAL client_min_messages = warning;
                     SELECT pg_advisory_xact_lock(28276631791627365)";
        Self::script(connection, &format!("{begin}; {}", Self::FORMAT_TABLE)).await?;
        sql::migrate::<Self>(connection, migrations).await?;
        Self::script(connection, "COMMIT").await.map(drop)
    }

    fn begin(purpose: Purpose, patience: Duration) -> String {
        let by_index = BY_INDEX.map(|setting| format!("SET LOCAL {setting} = off; ")).concat()
            + "SET LOCAL max_parallel_workers_per_gather = 0;";
        let (mode, settings) = match purpose {
            // A lock on the table is an outage, and is waited for. One on a row holds up one write.
            Purpose::Write(_) => (
                "READ COMMITTED",
                format!(
                    "LOCK durable_tasks IN ROW EXCLUSIVE MODE;
                     SET LOCAL lock_timeout = {LOCK_TIMEOUT}; {by_index}"
                ),
            ),
            Purpose::Look | Purpose::Search | Purpose::Peek => {
                ("REPEATABLE READ READ ONLY", by_index)
            }
            Purpose::Scan => ("REPEATABLE READ READ ONLY", "SET LOCAL jit = off;".to_owned()),
        };
        let millis = patience.as_millis().min(i32::MAX as u128);
        format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL statement_timeout = {millis};
             SET LOCAL idle_in_transaction_session_timeout = {millis}; {settings} {}",
            select_format!("")
        )
    }

    fn end(_: Purpose, verb: &str) -> String {
        verb.to_owned()
    }

    async fn script(connection: &mut PgConnection, sql: &str) -> Result<Vec<Row<Self>>> {
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await;
        Ok(rows.map_err(Failure::of::<Self>)?.into_iter().map(Row).collect())
    }

    async fn fetch(
        connection: &mut PgConnection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Vec<Row<Self>>> {
        Statement::shared(sql, values).fetch(connection).await
    }

    async fn execute(
        connection: &mut PgConnection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<u64> {
        Statement::shared(sql, values).execute(connection).await
    }

    async fn insert(session: &mut Session<'_, Self>, rows: &[NewRow<'_>]) -> Result<Vec<TaskId>> {
        rows::insert(session, rows).await
    }

    async fn update(session: &mut Session<'_, Self>, rows: &[Change<'_>]) -> Result<Vec<TaskId>> {
        rows::update(session, rows).await
    }

    async fn lease(
        session: &mut Session<'_, Self>,
        claim: &Claim,
        takes: &[Take],
        max_bytes: usize,
    ) -> Result<Vec<Record>> {
        let statement = lease::statement(session.scope, claim, takes, max_bytes);
        statement.fetch(session.connection).await?.iter().map(sql::record).collect()
    }

    async fn lanes(session: &mut Session<'_, Self>) -> Result<Vec<LaneSurvey>> {
        let [many, few, steps] =
            [LaneSurvey::MANY, LaneSurvey::FEW, LaneSurvey::STEPS].map(Value::number);
        let values = [session.namespace(), Value::time(session.now), many, few, steps];
        let statement = Statement::new(include_str!("sql/lanes.sql"), &values);
        let survey = |row: &Row<Self>| {
            Ok(LaneSurvey { lane: row.lane()?, first_due: row.time(4)?, due: row.number(5)? })
        };
        let rows = statement.fetch(session.connection).await?;
        let mut lanes = rows.iter().map(survey).collect::<Result<Vec<_>>>()?;
        let limit = LaneSurvey::count_limit(&lanes, session.now);
        lanes.iter_mut().for_each(|found| found.set_due(found.due, limit));
        Ok(lanes)
    }

    async fn is_uncommitted(session: Session<'_, Self>, _: TaskId, number: i64) -> Result<bool> {
        // One that has committed counts until its rows show, which is a moment later. A number from
        // the future, which pg_xact_status refuses, is another server's.
        let sql = format!(
            "SELECT 1 WHERE NOT pg_visible_in_snapshot('{number}', pg_current_snapshot())
             AND coalesce(pg_xact_status('{number}'), 'aborted') <> 'aborted'"
        );
        match Self::script(session.connection, &sql).await {
            Err(Failure::Rejected(_)) => Ok(false),
            rows => Ok(!rows?.is_empty()),
        }
    }

    async fn shortcut(connections: &Arc<Connections<Self>>) -> Option<Box<dyn Shortcut>> {
        Some(Box::new(express::Express::open(connections).await))
    }

    fn announcement(scope: &Scope) -> Option<String> {
        Some(notify::announcement(scope))
    }

    async fn listen(
        pool: PgPoolOptions,
        options: PgConnectOptions,
        scope: &Scope,
        heard: Arc<Notify>,
    ) -> Result<()> {
        notify::listen(pool, options, scope, &heard).await.map_err(Failure::of::<Self>)
    }

    fn explain(error: &dyn DatabaseError) -> Failure {
        error::explain(&error.code().unwrap_or_default(), error.message())
    }

    fn number_at(row: &PgRow, index: usize) -> sqlx::Result<Option<i64>> {
        row.try_get_unchecked(index)
    }

    fn bytes_at(row: &PgRow, index: usize) -> sqlx::Result<Option<&[u8]>> {
        let value = row.try_get_raw(index)?;
        let is_null = sqlx::ValueRef::is_null(&value);
        (!is_null).then(|| value.as_bytes().map_err(sqlx::Error::Decode)).transpose()
    }

    fn select_time(column: &str) -> String {
        column.to_owned()
    }

    fn unix_millis(selected: i64) -> i64 {
        selected / 1000 + arguments::EPOCH_MILLIS
    }
}
