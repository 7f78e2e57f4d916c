//! Work goes on while the first store is down, and moves back when it returns.
//!
//! `cargo run --example fallback`
//!
//! A real chain starts with a server: `.store("postgres://..").store("sqlite://spool.db")`. Here the
//! first store is a SQLite file too, so that the example can stop it by taking its write lock.

use std::time::Duration;

use durable_tasks::{Alert, Runtime, durable_task};

#[durable_task]
async fn send_receipt(#[key] order: u64) {
    println!("sent the receipt for order {order}");
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let [main_file, spool_file] = ["main.db", "spool.db"].map(|name| folder.path().join(name));
    let tasks = Runtime::builder()
        .store(format!("sqlite://{}", main_file.display()))
        .store(format!("sqlite://{}", spool_file.display()))
        .on_alert(|alert: &Alert| println!("ALERT {alert}"))
        .start()
        .await?;
    tasks.submit(send_receipt(1)).await?.result().await?;

    println!("the first store stops taking writes");
    let main_store = rusqlite::Connection::open(&main_file)?;
    main_store.execute_batch("BEGIN IMMEDIATE")?;
    for order in 2..=4 {
        let started = std::time::Instant::now();
        let receipt = tasks.submit(send_receipt(order)).await?;
        println!("order {order} was accepted in {:.1?}", started.elapsed());
        receipt.result().await?;
    }
    tokio::time::sleep(Duration::from_millis(500)).await;

    println!("the first store takes writes again");
    main_store.execute_batch("ROLLBACK")?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let left = tasks.shutdown().await?.left_in_fallbacks;
    let records: u32 =
        main_store.query_row("SELECT count(*) FROM durable_tasks", [], |row| row.get(0))?;
    println!("the first store has {records} records, and {left} tasks are left in the fallback");
    Ok(())
}
