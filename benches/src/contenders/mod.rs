//! Each library, behind one interface. We run with our defaults; each peer is tuned.

pub mod apalis_postgres;
pub mod apalis_redis;
pub mod bullmq;
pub mod graphile;
pub mod ours;
pub mod river;

use anyhow::Result;
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;

use crate::workload;

/// Without the ping before each use, which would cost a peer a round trip.
async fn postgres_pool(url: &str) -> Result<PgPool> {
    Ok(PgPoolOptions::new().max_connections(8).test_before_acquire(false).connect(url).await?)
}

async fn until_no_row(pool: &PgPool, sql: &'static str) -> Result<()> {
    workload::poll_until(|| async { Ok(sqlx::query(sql).fetch_optional(pool).await?.is_none()) })
        .await
}
