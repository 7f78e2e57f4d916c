//! The store on MySQL and MariaDB.
//!
//! The shortest wait for a lock that MySQL allows is a second. So each write first locks its row
//! without waiting, which also tells whether the task is as expected.

mod arguments;
mod checks;
mod error;
mod lanes;
mod rows;

use std::time::Duration;

use async_trait::async_trait;
use sqlx::error::DatabaseError;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, Executor, MySql, Row as _};

use super::format::Migrations;
use super::sql::{self, Change, Dialect, Failure, NewRow, Purpose, Result, Row, Session, Value};
use super::walk::Walk;
use super::{Claim, LaneSurvey, Migration, Take};
use crate::record::{Record, Status, TaskId};

/// The longest `wait_timeout` on every platform.
const LONGEST_SECONDS: u64 = 2_147_483;

macro_rules! select_format {
    ($more:literal) => {
        concat!(
            "SELECT min_version, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000,
             @@character_set_client = 'utf8mb4' AND @@character_set_connection = 'utf8mb4'
             AND IFNULL(@@character_set_results, 'utf8mb4') = 'utf8mb4'",
            $more,
            " FROM durable_tasks_format"
        )
    };
}

#[async_trait]
impl Dialect for MySql {
    const MIGRATIONS: &'static [Migration] =
        &[Migration { script: include_str!("sql/migration_1.sql"), locks_out_older: true }];
    const FORMAT_TABLE: &'static str = include_str!("sql/format.sql");
    const EXAMPLE_URL: &'static str = "mysql://user:password@host:3306/database";
    const URL_OPTIONS: [&'static [&'static str]; 2] = [
        &["ssl-ca", "ssl-cert", "ssl-key", "sslca", "sslcert", "sslkey"],
        &[
            "ssl-mode",
            "sslmode",
            "tls-sni-servername",
            "socket",
            "charset",
            "collation",
            "timezone",
            "time-zone",
            "statement-cache-capacity",
        ],
    ];

    const JOIN_TRANSACTION: &'static str = select_format!(", 0, @@max_allowed_packet");
    const LOCK_ROWS: &'static str = "FOR UPDATE NOWAIT";
    const LOCKS_BEFORE_INSERTING: bool = true;
    const OR_LOCK_SLOT: &'static str = "ON DUPLICATE KEY UPDATE id = id";
    const DELETE: &'static str =
        "DELETE durable_tasks FROM durable_tasks /* by id */ WHERE namespace = ? AND id IN ?";
    const DELETE_SLOTS: &'static str =
        "DELETE durable_tasks_slots FROM durable_tasks_slots /* by id */";
    const PRUNE_HOLDS: &'static str = "DELETE FROM durable_tasks_slots
        WHERE namespace = ? AND end_time <= ? ORDER BY end_time LIMIT ?";
    const FINISHED: [&'static str; 2] = ["finish_time IS NOT NULL", "finish_time"];
    const BODIES: [&'static str; 2] =
        ["COALESCE(task_data, task_data_binary)", "COALESCE(output, output_binary)"];
    const SIZES: [&'static str; 2] = ["data_size", "output_size"];

    fn label(options: &MySqlConnectOptions) -> String {
        let host = match options.get_socket() {
            Some(socket) => socket.display().to_string(),
            None => format!("{}:{}", options.get_host(), options.get_port()),
        };
        format!("mysql://{host}/{}", options.get_database().unwrap_or_default())
    }

    fn walk(status: Status) -> Walk {
        const NUMBER: &str = "CAST(? AS SIGNED)";
        Walk {
            ranges: &["waits_for = 0", "waits_for = 1", "waits_for = 2"],
            order: &[
                ("task_class", "?"),
                ("priority", NUMBER),
                ("crash_count", NUMBER),
                ("next_retry_time", "?"),
                ("seq", NUMBER),
            ],
            is_backwards: !matches!(status, Status::Pending | Status::Running),
        }
    }

    /// Whatever the URL asks for, text must pass unchanged.
    fn own_options(options: MySqlConnectOptions) -> MySqlConnectOptions {
        options.charset("utf8mb4").collation("utf8mb4_bin").set_names(true)
    }

    /// `READ COMMITTED` takes no gap locks, through which claims and inserts would deadlock.
    async fn prepare(connection: &mut MySqlConnection, timeout: Duration) -> Result<()> {
        let sql = format!(
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
             SET SESSION innodb_lock_wait_timeout = 1, lock_wait_timeout = {}, autocommit = 1,
                 sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
            seconds(timeout * 2)
        );
        Self::script(connection, &sql).await.map(drop)
    }

    async fn check_server(connection: &mut MySqlConnection, label: &str) -> Result<usize> {
        checks::check(connection, label).await
    }

    async fn migrate(connection: &mut MySqlConnection, migrations: &Migrations) -> Result<()> {
        // A lock's name is the whole server's, and has at most 64 characters.
        let name = "CONCAT('durable_tasks ', CRC32(DATABASE()))";
        let granted = Self::script(connection, &format!("SELECT GET_LOCK({name}, 600)")).await?;
        if granted.first().map_or(Ok(0), |row| row.number::<i64>(0))? != 1 {
            return Err(Failure::unavailable("another node is still migrating; start again later"));
        }
        // What can be rolled back is, if a migration fails and its connection is closed.
        let begin = format!("{} SET autocommit = 0", Self::FORMAT_TABLE);
        Self::script(connection, &begin).await?;
        sql::migrate::<Self>(connection, migrations).await?;
        let end = format!("COMMIT; SET autocommit = 1; DO RELEASE_LOCK({name})");
        Self::script(connection, &end).await.map(drop)
    }

    fn begin(purpose: Purpose, patience: Duration) -> String {
        let start = match purpose {
            Purpose::Write(_) => {
                &format!("SET SESSION wait_timeout = {}; START TRANSACTION", seconds(patience))
            }
            Purpose::Look | Purpose::Search | Purpose::Scan => {
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                 START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT"
            }
            Purpose::Peek => {
                "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED; START TRANSACTION READ ONLY"
            }
        };
        format!("{start}; {}", select_format!(""))
    }

    fn end(purpose: Purpose, verb: &str) -> String {
        match purpose {
            Purpose::Write(_) => format!("{verb}; SET SESSION wait_timeout = DEFAULT"),
            _ => verb.to_owned(),
        }
    }

    async fn script(connection: &mut MySqlConnection, sql: &str) -> Result<Vec<Row<Self>>> {
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await;
        Ok(rows.map_err(Failure::of::<Self>)?.into_iter().map(Row).collect())
    }

    async fn fetch(
        connection: &mut MySqlConnection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<Vec<Row<Self>>> {
        let rows = arguments::bind(sql, values).fetch_all(connection).await;
        Ok(rows.map_err(Failure::of::<Self>)?.into_iter().map(Row).collect())
    }

    async fn execute(
        connection: &mut MySqlConnection,
        sql: &str,
        values: &[Value<'_>],
    ) -> Result<u64> {
        let done = arguments::bind(sql, values).execute(connection).await;
        Ok(done.map_err(Failure::of::<Self>)?.rows_affected())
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
        lanes::lease(session, claim, takes, max_bytes).await
    }

    async fn lanes(session: &mut Session<'_, Self>) -> Result<Vec<LaneSurvey>> {
        lanes::survey(session).await
    }

    async fn is_uncommitted(mut session: Session<'_, Self>, id: TaskId, _: i64) -> Result<bool> {
        Ok(!session.look_up(&[id], "").await?.is_empty())
    }

    fn explain(error: &dyn DatabaseError) -> Failure {
        let number = error.try_downcast_ref().map_or(0, MySqlDatabaseError::number);
        error::explain(number, error.code().as_deref().unwrap_or_default(), error.message())
    }

    fn number_at(row: &MySqlRow, index: usize) -> sqlx::Result<Option<i64>> {
        row.try_get_unchecked(index)
    }

    fn bytes_at(row: &MySqlRow, index: usize) -> sqlx::Result<Option<&[u8]>> {
        row.try_get_unchecked(index)
    }

    fn select_time(column: &str) -> String {
        format!("TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {column})")
    }

    fn unix_millis(selected: i64) -> i64 {
        selected / 1000
    }
}

fn seconds(span: Duration) -> u64 {
    (span.as_secs() + 1).min(LONGEST_SECONDS)
}
