use std::ops::Range;

use anyhow::Result;
use durable_tasks::{Builder, Runtime, durable_task};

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

/// As a fallback, the store comes after one that is frozen.
#[derive(Clone)]
pub struct Ours<const AS_FALLBACK: bool> {
    urls: Vec<String>,
    runtime: Runtime,
}

fn builder(urls: &[String]) -> Builder {
    urls.iter().fold(Runtime::builder(), Builder::store)
}

impl<const AS_FALLBACK: bool> Contender for Ours<AS_FALLBACK> {
    async fn open(url: &str) -> Result<Self> {
        let mut urls = vec![url.to_owned()];
        if AS_FALLBACK {
            // It takes connections and never answers, for as long as the process lives.
            let frozen = Box::leak(Box::new(std::net::TcpListener::bind("127.0.0.1:0")?));
            urls.insert(0, format!("redis://{}", frozen.local_addr()?));
        }
        Ok(Self { runtime: builder(&urls).submit_only().start().await?, urls })
    }

    async fn start_workers(&mut self) -> Result<()> {
        self.runtime = builder(&self.urls).start().await?;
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
