//! `tokio::spawn`, with no pool and no store.

use std::ops::Range;

use anyhow::{Result, bail};
use benches::measure::{self, Contender};
use benches::workload::{self, Receipt};

#[derive(Clone)]
struct Spawn;

impl Contender for Spawn {
    async fn open(_: &str) -> Result<Self> {
        Ok(Self)
    }

    async fn start_workers(&mut self) -> Result<()> {
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        // As our `submit` does, so that the tasks run meanwhile and don't pile up.
        for _ in 0..16 {
            tokio::task::coop::consume_budget().await;
        }
        tokio::spawn(async move {
            drop(receipt);
            workload::handle();
        });
        Ok(())
    }

    async fn preload(&self, _: Range<u64>) -> Result<()> {
        bail!("it has no backlog")
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

fn main() -> Result<()> {
    measure::main::<Spawn>()
}
