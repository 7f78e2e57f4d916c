//! durable-tasks, with the tasks spread evenly over 200 functions.

use std::ops::Range;

use anyhow::{Result, bail};
use benches::measure::{self, Contender};
use benches::workload::{self, Receipt};
use durable_tasks::{Runtime, durable_task};
use seq_macro::seq;
use tokio::task::JoinSet;

seq!(N in 0..200 {
    #(
        #[durable_task]
        async fn send_receipt_~N(order: u64, email: String, note: String) {
            drop((order, email, note));
            workload::handle();
        }
    )*

    async fn submit(runtime: Runtime, Receipt { order, email, note }: Receipt) -> Result<()> {
        match order % 200 {
            #(N => drop(runtime.submit(send_receipt_~N(order, email, note)).await?),)*
            _ => bail!("there are only 200 names"),
        }
        Ok(())
    }
});

#[derive(Clone)]
struct Ours {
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
        submit(self.runtime.clone(), receipt).await
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        let submits = orders.map(|order| submit(self.runtime.clone(), Receipt::new(order)));
        JoinSet::from_iter(submits).join_all().await.into_iter().collect()
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        self.runtime.idle().await;
        Ok(())
    }
}

fn main() -> Result<()> {
    measure::main::<Ours>()
}
