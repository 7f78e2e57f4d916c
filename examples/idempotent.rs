//! A task may run more than once. `Context::id()` makes its side effect happen only once.
//!
//! `cargo run --example idempotent`

use std::collections::HashMap;
use std::sync::Arc;

use durable_tasks::{Context, Runtime, TaskId, durable_task};
use tokio::sync::Mutex;

/// Stands for a payment service that takes an idempotency key, as most do. In your own database, a
/// unique column for the key, written in the same transaction as the effect, does the same.
#[derive(Clone, Default)]
struct Payments(Arc<Mutex<HashMap<TaskId, u64>>>);

impl Payments {
    async fn charge(&self, idempotency_key: TaskId, cents: u64) {
        match self.0.lock().await.insert(idempotency_key, cents) {
            None => println!("payments: charged {cents} cents"),
            Some(_) => println!("payments: this key was seen before, so nothing is charged"),
        }
    }
}

#[durable_task(backoff = "100ms")]
async fn charge_order(
    #[key] order: u64,
    cents: u64,
    #[state] payments: Payments,
    #[context] context: Context,
) -> anyhow::Result<()> {
    println!("order {order}: attempt {}", context.attempt());
    // The id is the same in every run: after an error, a timeout or a crash.
    payments.charge(context.id(), cents).await;
    anyhow::ensure!(context.attempt() > 1, "the charge was made, but its reply was lost");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let payments = Payments::default();
    let tasks = Runtime::builder().store("sqlite::memory:").state(payments.clone()).start().await?;
    tasks.submit(charge_order(4711, 1999)).await?.result().await?;
    println!("charged in all: {} cents", payments.0.lock().await.values().sum::<u64>());
    tasks.shutdown().await?;
    Ok(())
}
