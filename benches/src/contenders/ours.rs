use std::ops::Range;

use anyhow::Result;
use durable_tasks::{Runtime, durable_task};

use crate::measure::Contender;
use crate::workload::{self, Receipt};

#[durable_task]
async fn send_receipt(order: u64, email: String, note: String) {
    drop((order, email, note));
    workload::handle();
}

fn task(Receipt { order, email, note }: Receipt) -> SendReceiptTask {
    send_receipt(order, email, note)
}

#[derive(Clone)]
pub struct Ours {
    url: String,
    runtime: Runtime,
}

impl Contender for Ours {
    async fn open(url: &str) -> Result<Self> {
        let runtime = Runtime::builder().store(url).submit_only().start().await?;
        Ok(Self { url: url.to_owned(), runtime })
    }

    async fn start_workers(&mut self) -> Result<()> {
        self.runtime = Runtime::open(&self.url).await?;
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        self.runtime.submit(task(receipt)).await?;
        Ok(())
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        for accepted in self.runtime.submit_all(orders.map(Receipt::new).map(task)).await {
            accepted?;
        }
        Ok(())
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        // It returns once the store shows nothing due and nothing running.
        self.runtime.idle().await;
        Ok(())
    }
}
