//! apalis-mysql: batches of 1,000, a 5 ms poll, and 16 connections. It makes one measurement.

#[path = "../src/measure.rs"]
mod measure;
#[path = "../src/workload.rs"]
mod workload;

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use apalis::prelude::*;
use apalis_mysql::{Config, MySqlPool, MySqlStorage};
use sqlx::mysql::MySqlPoolOptions;

use crate::measure::Contender;
use crate::workload::{Receipt, WORKERS};

async fn send_receipt(_: Receipt) -> Result<(), BoxDynError> {
    workload::handle();
    Ok(())
}

#[derive(Clone)]
struct Apalis(MySqlPool);

fn config() -> Config {
    let polling = StrategyBuilder::new().apply(IntervalStrategy::new(Duration::from_millis(5)));
    Config::new("bench").set_buffer_size(1000).with_poll_interval(polling.build())
}

impl Contender for Apalis {
    async fn open(url: &str) -> Result<Self> {
        let pool = MySqlPoolOptions::new().max_connections(16).test_before_acquire(false);
        let pool = pool.connect(url).await?;
        MySqlStorage::setup(&pool).await?;
        Ok(Self(pool))
    }

    async fn start_workers(&mut self) -> Result<()> {
        let storage = MySqlStorage::new_with_config(&self.0, &config());
        let worker =
            WorkerBuilder::new(workload::worker_name()).backend(storage).concurrency(WORKERS);
        let worker = worker.build(send_receipt);
        tokio::spawn(async { measure::worker_stopped(worker.run().await) });
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        Ok(MySqlStorage::new_with_config(&self.0, &config()).push(receipt).await?)
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        let mut storage = MySqlStorage::new_with_config(&self.0, &config());
        Ok(storage.push_bulk(orders.map(Receipt::new).collect()).await?)
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        let unfinished = "SELECT 1 FROM jobs WHERE status <> 'Done' LIMIT 1";
        workload::until_none(|| sqlx::query(unfinished).fetch_optional(&self.0)).await
    }
}

fn main() -> Result<()> {
    measure::main::<Apalis>()
}
