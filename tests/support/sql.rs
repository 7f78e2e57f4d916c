//! Reaching a SQL store as its DBA and its application would.

use std::process::{Command, Stdio};

use durable_tasks::TaskId;
use url::Url;

use crate::{Backend, provided};

impl Backend {
    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    pub fn is_mysql(&self) -> bool {
        self.url.starts_with("mysql")
    }

    /// The default namespace of an empty database, for a test that changes or reads whole tables.
    #[must_use]
    pub fn in_own_database(self) -> Self {
        if !self.is_postgres() && !self.is_mysql() {
            return self;
        }
        let name = format!("test_{}", TaskId::new()).replace('-', "");
        self.shell(&format!("CREATE DATABASE {name}")).unwrap();
        let mut url = Url::parse(&self.url).unwrap();
        url.set_path(&name);
        Self { url: url.into(), namespace: "default".to_owned(), ..self }
    }

    /// Runs statements in the database's own shell. Gives what it prints, or its complaint.
    pub fn shell(&self, sql: &str) -> Result<String, String> {
        let mut command = if self.is_sqlite() {
            let mut command = Command::new(provided("SQLITE_SHELL"));
            command.args(["-bail", "-cmd", ".timeout 10000"]).arg(self.sqlite_path());
            command
        } else if self.is_postgres() {
            let mut command = Command::new(format!("{}/psql", provided("POSTGRES_BIN")));
            command.args(["-XqAt", "-v", "ON_ERROR_STOP=1", &self.url]);
            command
        } else {
            let (url, mut command) =
                (Url::parse(&self.url).unwrap(), Command::new(provided("MYSQL_SHELL")));
            command.args([
                "--no-defaults",
                "-NBr",
                "-uroot",
                "-h127.0.0.1",
                "--default-character-set=utf8mb4",
            ]);
            command.arg(format!("-P{}", url.port().unwrap())).arg(&url.path()[1..]);
            command
        };
        let script = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&script, format!("{sql}\n;")).unwrap();
        let output = command.stdin(Stdio::from(script.reopen().unwrap())).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().trim().replace('\t', "|");
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

/// A database that an application reaches through sqlx.
pub trait Application: durable_tasks::store::SqlDatabase {
    fn options(url: &str) -> <Self::Connection as sqlx::Connection>::Options {
        url.parse().unwrap()
    }

    /// As text, which also passes through PgBouncer. Returns the number of rows selected.
    fn run(connection: &mut Self::Connection, sql: &str) -> impl Future<Output = usize> + Send;
}

macro_rules! run {
    () => {
        async fn run(connection: &mut Self::Connection, sql: &str) -> usize {
            sqlx::Executor::fetch_all(connection, sqlx::AssertSqlSafe(sql)).await.unwrap().len()
        }
    };
}

impl Application for sqlx::Postgres {
    fn options(url: &str) -> sqlx::postgres::PgConnectOptions {
        url.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None)
    }

    run!();
}

impl Application for sqlx::MySql {
    run!();
}

pub fn pool<DB: Application>(backend: &Backend, connections: u32) -> sqlx::Pool<DB> {
    let pool = sqlx::pool::PoolOptions::new().max_connections(connections);
    pool.connect_lazy_with(DB::options(&backend.url))
}
