//! Each library, behind one interface. We run with our defaults; each peer is tuned.

pub mod apalis;
pub mod bullmq;
pub mod ours;
pub mod river;

use std::ops::Range;

use anyhow::Result;

use crate::workload::Receipt;

pub trait Contender: Clone + Send + Sync + 'static {
    /// Opens the store and prepares it, but runs nothing yet.
    async fn open(url: &str) -> Result<Self>;

    async fn start_workers(&mut self) -> Result<()>;

    fn submit(&self, receipt: Receipt) -> impl Future<Output = Result<()>> + Send;

    /// Stores these orders in the library's fastest way.
    async fn preload(&self, orders: Range<u64>) -> Result<()>;

    /// Returns when the store has recorded the completion of all these tasks, which have run.
    async fn all_recorded(&self, tasks: u64) -> Result<()>;
}
