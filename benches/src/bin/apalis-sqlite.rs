//! apalis-sqlite: batches of 4,000, a 1 ms poll, no task locks, one connection, and one index fewer.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use apalis::prelude::*;
use apalis_sqlite::{Config, SqliteStorage};
use sqlx::SqlitePool;

use benches::measure::{self, Contender};
use benches::peers::HEARTBEATS;
use benches::workload::{self, Receipt, WORKERS};

async fn send_receipt(_: Receipt) -> Result<(), BoxDynError> {
    workload::handle();
    Ok(())
}

#[derive(Clone)]
struct Apalis(SqlitePool);

impl Apalis {
    fn storage(&self) -> SqliteStorage<Receipt> {
        let config = Config::default()
            .queue("bench")
            .batch_size(4000)
            .lock_tasks(false)
            .heartbeat_interval(HEARTBEATS.0)
            .missed_heartbeats(HEARTBEATS.1);
        SqliteStorage::new(&self.0).with_config(config)
    }
}

impl Contender for Apalis {
    async fn open(url: &str) -> Result<Self> {
        let pool = benches::peers::sqlite(url).await?;
        SqliteStorage::setup(&pool).await?;
        // The setup has turned it off.
        sqlx::query("PRAGMA synchronous = FULL").execute(&pool).await?;
        // With it, SQLite reads every task that a worker has had for each batch of completions.
        sqlx::query("DROP INDEX IF EXISTS LIdx").execute(&pool).await?;
        Ok(Self(pool))
    }

    async fn start_workers(&mut self) -> Result<()> {
        let worker = WorkerBuilder::new(workload::worker_name())
            .backend(self.storage().poll_with_interval(Duration::from_millis(1)))
            .concurrency(WORKERS)
            .build(send_receipt);
        tokio::spawn(async { measure::worker_stopped(worker.run().await) });
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        Ok(self.storage().push(receipt).await?)
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        Ok(self.storage().push_bulk(orders.map(Receipt::new).collect()).await?)
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        let unfinished =
            "SELECT 1 FROM Jobs WHERE status IN ('Pending', 'Queued', 'Running') LIMIT 1";
        workload::until_none(|| sqlx::query(unfinished).fetch_optional(&self.0)).await
    }
}

fn main() -> Result<()> {
    measure::main::<Apalis>()
}
