//! durable-tasks, with its defaults unless an option says otherwise.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use benches::measure::{Contender, Measurement};
use benches::workload::{self, Receipt};
use clap::Parser;
use durable_tasks::{Builder, Durability, Placement, Runtime, durable_task};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    measurement: Measurement,
    /// The store comes after one that is frozen.
    #[arg(long)]
    as_fallback: bool,
    /// `OnOverflow`, with a worker for every task.
    #[arg(long)]
    on_overflow: bool,
}

static ARGUMENTS: LazyLock<Arguments> = LazyLock::new(Arguments::parse);

#[durable_task]
async fn send_receipt(order: u64, email: String, note: String) {
    drop((order, email, note));
    workload::handle();
}

fn task(Receipt { order, email, note }: Receipt) -> SendReceiptTask {
    send_receipt(order, email, note)
}

#[derive(Clone)]
struct Ours {
    urls: Vec<String>,
    runtime: Runtime,
}

fn builder(urls: &[String]) -> Builder {
    let builder = urls.iter().fold(Runtime::builder(), Builder::store);
    if !ARGUMENTS.on_overflow {
        return builder;
    }
    builder.durability(Durability::OnOverflow).workers(ARGUMENTS.measurement.tasks as usize)
}

impl Contender for Ours {
    async fn open(url: &str) -> Result<Self> {
        let mut urls = vec![url.to_owned()];
        if ARGUMENTS.as_fallback {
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
        let placement = self.runtime.submit(task(receipt)).await?.placement();
        ensure!(placement == Placement::Pool || !ARGUMENTS.on_overflow, "the pool had no room");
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

fn main() -> Result<()> {
    ARGUMENTS.measurement.print::<Ours>()
}
