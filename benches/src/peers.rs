//! Settings that several peers share.

use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

/// Without the ping before each use, which would cost a peer a round trip.
pub async fn postgres(url: &str) -> Result<PgPool> {
    Ok(PgPoolOptions::new().max_connections(8).test_before_acquire(false).connect(url).await?)
}

/// One connection, since more would only wait for each other's write lock.
pub async fn sqlite(url: &str) -> Result<SqlitePool> {
    let options = url
        .parse::<SqliteConnectOptions>()?
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
    Ok(pool.connect_with(options).await?)
}

/// For apalis, whose worker now and then misses a poll and sleeps until its next heartbeat: the time
/// between two, and how many may be missed, which keeps its minute of grace.
pub const HEARTBEATS: (Duration, usize) = (Duration::from_millis(50), 1200);
