//! An empty store for each measurement.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection};
use url::Url;

const DATABASE: &str = "durable_tasks_bench";

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Store {
    Sqlite,
    Redis,
    Postgres,
    Mysql,
}

impl Store {
    /// Gives `measure` the URL of an empty store, and removes what it leaves. A SQLite file goes in
    /// `folder`.
    pub fn with_empty<T>(self, folder: &Path, measure: impl FnOnce(&str) -> T) -> Result<T> {
        let server = |variable| {
            std::env::var(variable)
                .with_context(|| format!("{variable} isn't set; use benches/run"))
        };
        let mut url = match self {
            Self::Sqlite => {
                let folder = tempfile::tempdir_in(folder)?;
                return Ok(measure(&format!(
                    "sqlite://{}",
                    folder.path().join("bench.db").display()
                )));
            }
            Self::Redis => {
                let url = server("REDIS_URL")?;
                let mut redis = redis::Client::open(url.as_str())?.get_connection()?;
                let keys: u64 = redis::cmd("DBSIZE").query(&mut redis)?;
                ensure!(keys == 0, "the Redis database has keys; give an empty one");
                let result = measure(&url);
                redis::cmd("FLUSHDB").arg("SYNC").exec(&mut redis)?;
                return Ok(result);
            }
            Self::Postgres => Url::parse(&server("POSTGRES_URL")?)?,
            Self::Mysql => Url::parse(&server("MYSQL_URL")?)?,
        };
        let server = url.to_string();
        url.set_path(DATABASE);
        self.execute(&server, format!("CREATE DATABASE {DATABASE}"))?;
        let result = measure(url.as_str());
        let force = if self == Self::Postgres { "(FORCE)" } else { "" };
        self.execute(&server, format!("DROP DATABASE {DATABASE} {force}"))?;
        Ok(result)
    }

    /// What the store at this URL takes up: on disk, or for Redis in memory. A server's
    /// logs don't count, but SQLite's does.
    pub fn megabytes(self, url: &str) -> Result<f64> {
        let on_postgres = "SELECT pg_database_size(current_database())";
        let on_mysql = "SELECT CAST(sum(file_size) AS signed)
            FROM information_schema.innodb_tablespaces WHERE name LIKE concat(database(), '/%')";
        let bytes = tokio::runtime::Runtime::new()?.block_on(async {
            anyhow::Ok(match self {
                Self::Sqlite => {
                    let path = url.trim_start_matches("sqlite://");
                    let log = std::fs::metadata(format!("{path}-wal")).map_or(0, |it| it.len());
                    (std::fs::metadata(path)?.len() + log) as i64
                }
                Self::Redis => {
                    let mut redis = redis::Client::open(url)?.get_connection()?;
                    let info: redis::InfoDict = redis::cmd("INFO").query(&mut redis)?;
                    info.get("used_memory").context("INFO has no used_memory")?
                }
                Self::Postgres => {
                    let mut connection = PgConnection::connect(url).await?;
                    sqlx::query_scalar(on_postgres).fetch_one(&mut connection).await?
                }
                Self::Mysql => {
                    let mut connection = MySqlConnection::connect(url).await?;
                    sqlx::query_scalar(on_mysql).fetch_one(&mut connection).await?
                }
            })
        })?;
        Ok(bytes as f64 / 1e6)
    }

    fn execute(self, url: &str, sql: String) -> Result<()> {
        tokio::runtime::Runtime::new()?.block_on(async {
            if self == Self::Postgres {
                PgConnection::connect(url).await?.execute(AssertSqlSafe(sql)).await?;
            } else {
                MySqlConnection::connect(url).await?.execute(AssertSqlSafe(sql)).await?;
            }
            Ok(())
        })
    }
}
