//! apalis-redis: batches of 200, a 5 ms poll, and no task locks or events.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use apalis::prelude::*;
use apalis_redis::{Config, ConnectionManager, RedisStorage};
use redis::AsyncTypedCommands;

use benches::measure::{self, Contender};
use benches::peers::HEARTBEATS;
use benches::workload::{self, Receipt, WORKERS};

async fn send_receipt(_: Receipt) -> Result<(), BoxDynError> {
    workload::handle();
    Ok(())
}

#[derive(Clone)]
struct Apalis {
    url: String,
    connection: ConnectionManager,
}

fn config() -> Config {
    Config::default()
        .batch_size(200)
        .lock_tasks(false)
        .heartbeat_interval(HEARTBEATS.0)
        .missed_heartbeats(HEARTBEATS.1)
        .emit_events(false)
}

fn storage(connection: ConnectionManager) -> RedisStorage<Receipt> {
    RedisStorage::new(connection).with_config(config())
}

impl Contender for Apalis {
    async fn open(url: &str) -> Result<Self> {
        Ok(Self { url: url.to_owned(), connection: apalis_redis::connect(url).await? })
    }

    async fn start_workers(&mut self) -> Result<()> {
        let storage = storage(apalis_redis::connect(self.url.as_str()).await?);
        let worker = WorkerBuilder::new(workload::worker_name())
            .backend(storage.poll_with_interval(Duration::from_millis(5)))
            .concurrency(WORKERS)
            .build(send_receipt);
        tokio::spawn(async { measure::worker_stopped(worker.run().await) });
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        Ok(storage(self.connection.clone()).push(receipt).await?)
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        Ok(storage(self.connection.clone()).push_bulk(orders.map(Receipt::new).collect()).await?)
    }

    async fn all_recorded(&self, tasks: u64) -> Result<()> {
        let done = config().done_jobs_set();
        workload::poll_until(|| async {
            Ok(self.connection.clone().scard(&done).await? as u64 >= tasks)
        })
        .await
    }
}

fn main() -> Result<()> {
    measure::main::<Apalis>()
}
