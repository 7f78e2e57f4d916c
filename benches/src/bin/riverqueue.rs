//! riverqueue: 2,000 workers, a 1 ms cooldown and a 20 ms poll; one connection to SQLite, or 8 to
//! PostgreSQL.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use riverqueue::{Client, Job, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use sqlx::{PgPool, SqlitePool};

use benches::measure::{self, Contender};
use benches::workload::{self, Receipt};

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
struct River {
    pool: Pool,
    client: Client,
}

#[derive(Clone)]
enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl Contender for River {
    async fn open(url: &str) -> Result<Self> {
        let (builder, pool) = if url.starts_with("sqlite") {
            let pool = benches::peers::sqlite(url).await?;
            SqliteMigrator::new(pool.clone()).migrate_up().await?;
            (Client::builder(pool.clone()), Pool::Sqlite(pool))
        } else {
            let pool = benches::peers::postgres(url).await?;
            PostgresMigrator::new(pool.clone()).migrate_up().await?;
            (Client::builder(pool.clone()), Pool::Postgres(pool))
        };

        let mut workers = Workers::new();
        workers.add_fn(send_receipt)?;
        let queue = QueueConfig::new(2000).with_fetch_poll_interval(Duration::from_millis(20));
        let client = builder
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
        match &self.pool {
            Pool::Postgres(pool) => {
                workload::until_none(|| sqlx::query(unfinished).fetch_optional(pool)).await
            }
            Pool::Sqlite(pool) => {
                workload::until_none(|| sqlx::query(unfinished).fetch_optional(pool)).await
            }
        }
    }
}

fn main() -> Result<()> {
    measure::main::<River>()
}
