//! graphile_worker: a local queue of 5,000, completions batched for 5 ms, and 8 connections.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use benches::measure::{self, Contender};
use benches::workload::{self, Receipt, WORKERS};

#[derive(Clone, Serialize, Deserialize)]
struct SendReceipt(Receipt);

impl TaskHandler for SendReceipt {
    const IDENTIFIER: &'static str = "send_receipt";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        workload::handle();
    }
}

#[derive(Clone)]
struct Graphile {
    pool: PgPool,
    worker: Arc<Worker>,
    utils: Arc<WorkerUtils>,
}

impl Contender for Graphile {
    async fn open(url: &str) -> Result<Self> {
        let pool = benches::peers::postgres(url).await?;
        let worker = WorkerOptions::default()
            .pg_pool(pool.clone())
            .concurrency(WORKERS)
            .local_queue(LocalQueueConfig::default().with_size(5000))
            .complete_job_batch_delay(Duration::from_millis(5))
            .define_job::<SendReceipt>()
            .init()
            .await?;
        Ok(Self { pool, utils: worker.create_utils().into(), worker: worker.into() })
    }

    async fn start_workers(&mut self) -> Result<()> {
        let worker = Arc::clone(&self.worker);
        tokio::spawn(async move { measure::worker_stopped(worker.run().await) });
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        self.utils.add_job(SendReceipt(receipt), JobSpec::default()).await?;
        Ok(())
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        let spec = JobSpec::default();
        self.utils
            .add_jobs(&Vec::from_iter(orders.map(|it| (SendReceipt(Receipt::new(it)), &spec))))
            .await?;
        Ok(())
    }

    async fn prepare_to_drain(&self) -> Result<()> {
        sqlx::query("ANALYZE").execute(&self.pool).await?;
        Ok(())
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        let unfinished = "SELECT FROM graphile_worker._private_jobs LIMIT 1";
        workload::until_none(|| sqlx::query(unfinished).fetch_optional(&self.pool)).await
    }
}

fn main() -> Result<()> {
    measure::main::<Graphile>()
}
