//! bullmq-official, removing each job as it completes. It is here for its latency.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use bullmq::options::RedisConnectionOptions;
use bullmq::types::RemoveOnFinish;
use bullmq::worker::ProcessorFn;
use bullmq::{Queue, QueueOptions, Worker, WorkerOptions};

use benches::measure::{self, Contender};
use benches::workload::{self, Receipt, WORKERS};

#[derive(Clone)]
struct BullMq {
    connection: RedisConnectionOptions,
    queue: Arc<Queue>,
    worker: Option<Arc<Worker>>,
}

impl Contender for BullMq {
    async fn open(url: &str) -> Result<Self> {
        let connection = RedisConnectionOptions { url: url.to_owned(), ..Default::default() };
        let options = QueueOptions { connection: connection.clone(), ..Default::default() };
        let queue = Arc::new(Queue::with_options("bench", options).await?);
        Ok(Self { connection, queue, worker: None })
    }

    async fn start_workers(&mut self) -> Result<()> {
        let options = WorkerOptions {
            connection: self.connection.clone(),
            concurrency: WORKERS,
            remove_on_complete: Some(RemoveOnFinish::Bool(true)),
            ..Default::default()
        };
        let processor: ProcessorFn = Arc::new(|_, _| {
            Box::pin(async {
                workload::handle();
                Ok(serde_json::Value::Null)
            })
        });
        self.worker = Some(Arc::new(Worker::with_options("bench", processor, options).await?));
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        self.queue.add("send_receipt", receipt).await?;
        Ok(())
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        for order in orders {
            self.submit(Receipt::new(order)).await?;
        }
        Ok(())
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        workload::poll_until(|| async {
            let counts = self.queue.get_job_counts().await?;
            Ok(counts.waiting + counts.active == 0)
        })
        .await
    }
}

fn main() -> Result<()> {
    measure::main::<BullMq>()
}
