//! A process is killed with work in hand, and the next one finishes it.
//!
//! `cargo run --example crash`

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use durable_tasks::{Runtime, durable_task};

#[durable_task]
async fn send_invoice(#[key] number: u32) {
    tokio::time::sleep(Duration::from_millis(200)).await;
    println!("process {} sent invoice {number}", std::process::id());
}

async fn start(url: &str) -> anyhow::Result<Runtime> {
    Ok(Runtime::builder().store(url).workers(2).start().await?)
}

/// The first process: it submits ten invoices, and works on them until it is killed.
async fn submit_and_work(url: &str) -> anyhow::Result<()> {
    let tasks = start(url).await?;
    for accepted in tasks.submit_all((1..=10).map(send_invoice)).await {
        accepted?;
    }
    println!("process {} accepted 10 invoices", std::process::id());
    tasks.idle().await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    if let Some(url) = std::env::args().nth(1) {
        return submit_and_work(&url).await;
    }
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}", folder.path().join("tasks.db").display());

    let mut first =
        Command::new(std::env::current_exe()?).arg(&url).stdout(Stdio::piped()).spawn()?;
    let mut output = BufReader::new(first.stdout.take().context("no output")?).lines();
    for line in output.by_ref().take(5) {
        println!("{}", line?);
    }
    first.kill()?;
    first.wait()?;
    println!("process {} is killed", first.id());

    // Nothing is submitted here. An invoice that was sent just before the kill may be sent again.
    let tasks = start(&url).await?;
    tasks.idle().await;
    println!("{} of 10 invoices are sent", tasks.stats().await?.success);
    tasks.shutdown().await?;
    Ok(())
}
