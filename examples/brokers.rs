//! A burst goes to a broker first, to the database if that is down, and to a local file and an
//! alert as the last resort.
//!
//! `tests/servers kafka postgres -- sh -c 'cargo run --example brokers $KAFKA_URL $POSTGRES_URL'`
//!
//! It works the same with a `rocketmq://` URL. Give it a host where nothing listens, in either URL
//! or in both, to see the later tiers take over.

use std::time::Duration;

use anyhow::Context;
use durable_tasks::{Alert, Placement, Runtime, durable_task};

#[durable_task]
async fn send_receipt(#[key] order: u64) -> anyhow::Result<u64> {
    tokio::time::sleep(Duration::from_millis(20)).await;
    Ok(order)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = |position| std::env::args().nth(position).context("give BROKER_URL DATABASE_URL");
    // A real spool is a file that outlives the process.
    let folder = tempfile::tempdir()?;
    let tasks = Runtime::builder()
        .store(url(1)?)
        .store(url(2)?)
        .store(format!("sqlite://{}", folder.path().join("spool.db").display()))
        .on_alert(|alert: &Alert| println!("ALERT {alert}"))
        .workers(4)
        .queue_capacity(6)
        .start()
        .await?;

    let burst = tasks.submit_all((1..=100).map(send_receipt)).await;
    let receipts = burst.into_iter().collect::<Result<Vec<_>, _>>()?;
    let in_pool = receipts.iter().filter(|it| it.placement() == Placement::Pool).count();
    println!("the pool took {in_pool} orders, and {} overflowed", receipts.len() - in_pool);

    let mut sum = 0;
    for receipt in receipts {
        sum += receipt.result().await?;
    }
    println!("every receipt is sent: the orders add up to {sum}");
    tasks.shutdown().await?;
    Ok(())
}
