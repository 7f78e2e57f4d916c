//! A pool that is too small for its work loses none of it.
//!
//! `cargo run --example orders [STORE_URL]`

use std::time::Duration;

use durable_tasks::{Decision, Placement, Runtime, durable_task};

#[durable_task]
async fn fulfil_order(#[key] order: String, quantity: u32) -> anyhow::Result<u32> {
    tokio::time::sleep(Duration::from_millis(300)).await;
    println!("{order}: done");
    Ok(quantity)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let default_url = format!("sqlite://{}", folder.path().join("tasks.db").display());
    let tasks = Runtime::builder()
        .store(std::env::args().nth(1).unwrap_or(default_url))
        .namespace("orders-example")
        .workers(1)
        .queue_capacity(1)
        .on_rejected(|rejected| {
            if let Some(FulfilOrderTask { order, quantity }) = rejected.downcast_ref() {
                println!("{order}: rejected, with order = {order:?} and quantity = {quantity}");
            }
            Decision::Persist
        })
        .start()
        .await?;
    // An earlier run may have been interrupted. Its orders go first.
    tasks.idle().await;

    let mut handles = Vec::new();
    for number in 1..=5 {
        let order = format!("ORDER_{number}");
        let handle = tasks.submit(fulfil_order(order.clone(), number * 10)).await?;
        match handle.placement() {
            Placement::Pool => println!("{order}: taken by the pool"),
            _ => println!("{order}: stored, to be replayed when there is room"),
        }
        handles.push(handle);
    }

    let mut items = 0;
    for handle in &handles {
        items += handle.result().await?;
    }
    println!("all {} orders are done: {items} items", handles.len());
    tasks.shutdown().await?;
    Ok(())
}
