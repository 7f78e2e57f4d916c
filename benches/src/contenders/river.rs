//! riverqueue on SQLite: one connection, 2,000 workers, a 1 ms cooldown and a 20 ms poll.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use riverqueue::migrate::SqliteMigrator;
use riverqueue::sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqlitePoolOptions, SqliteSynchronous,
};
use riverqueue::{Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers, sqlx};
use serde::{Deserialize, Serialize};

use super::Contender;
use crate::workload::{self, Receipt};

#[derive(Clone, Debug, Deserialize, JobArgs, Serialize)]
#[river(kind = "send_receipt")]
struct SendReceipt {
    order: u64,
    email: String,
    note: String,
}

fn job(Receipt { order, email, note }: Receipt) -> SendReceipt {
    SendReceipt { order, email, note }
}

async fn send_receipt(_: WorkContext, _: Job<SendReceipt>) -> std::io::Result<WorkOutcome> {
    workload::handle();
    Ok(WorkOutcome::Complete)
}

#[derive(Clone)]
pub struct River {
    pool: SqlitePool,
    client: Client,
}

impl Contender for River {
    async fn open(url: &str) -> Result<Self> {
        let options = url
            .parse::<SqliteConnectOptions>()?
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let pool = SqlitePoolOptions::new().max_connections(1).connect_with(options).await?;
        SqliteMigrator::new(pool.clone()).migrate_up().await?;

        let mut workers = Workers::new();
        workers.add_fn(send_receipt)?;
        let queue = QueueConfig::new(2000).with_fetch_poll_interval(Duration::from_millis(20));
        let client = Client::builder(pool.clone())
            .workers(workers)
            .fetch_cooldown(Duration::from_millis(1))
            .queue("default", queue)
            .build()?;
        Ok(Self { pool, client })
    }

    async fn start_workers(&mut self) -> Result<()> {
        self.client.start()?.detach();
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        self.client.insert(job(receipt)).await?;
        Ok(())
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        self.client.insert_many(orders.map(Receipt::new).map(job)).await?;
        Ok(())
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        let unfinished = "SELECT 1 FROM river_job WHERE state IN ('available', 'running') LIMIT 1";
        workload::poll_until(|| async {
            Ok(sqlx::query(unfinished).fetch_optional(&self.pool).await?.is_none())
        })
        .await
    }
}
