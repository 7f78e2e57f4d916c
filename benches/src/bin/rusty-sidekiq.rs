//! rusty-sidekiq: 64 workers, each with a connection. It records no completion, so a crash loses
//! what is running.

use std::ops::Range;

use anyhow::Result;
use benches::measure::{self, Contender};
use benches::workload::{self, Receipt, WORKERS};
use sidekiq::{Processor, ProcessorConfig, RedisConnectionManager, RedisPool, Worker};

struct SendReceipt;

#[async_trait::async_trait]
impl Worker<Receipt> for SendReceipt {
    async fn perform(&self, _: Receipt) -> sidekiq::Result<()> {
        workload::handle();
        Ok(())
    }
}

#[derive(Clone)]
struct Sidekiq(RedisPool);

impl Contender for Sidekiq {
    async fn open(url: &str) -> Result<Self> {
        let pool = RedisPool::builder().max_size(WORKERS as u32 * 2 + 8).test_on_check_out(false);
        Ok(Self(pool.build(RedisConnectionManager::new(url)?).await?))
    }

    async fn start_workers(&mut self) -> Result<()> {
        let mut processor = Processor::new(self.0.clone(), vec!["default".to_owned()])
            .with_config(ProcessorConfig::default().num_workers(WORKERS));
        processor.register(SendReceipt);
        tokio::spawn(processor.run());
        Ok(())
    }

    async fn submit(&self, receipt: Receipt) -> Result<()> {
        Ok(SendReceipt::perform_async(&self.0, receipt).await?)
    }

    async fn preload(&self, orders: Range<u64>) -> Result<()> {
        let submit = |order| {
            let sidekiq = self.clone();
            async move { sidekiq.submit(Receipt::new(order)).await }
        };
        tokio::task::JoinSet::from_iter(orders.map(submit)).join_all().await.into_iter().collect()
    }

    async fn all_recorded(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

fn main() -> Result<()> {
    measure::main::<Sidekiq>()
}
