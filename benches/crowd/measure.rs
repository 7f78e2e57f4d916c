//! The speed of tasks that wait for nothing.

use std::time::Instant;

use anyhow::Result;
use durable_tasks::{Runtime, durable_task};
use tokio::task::JoinSet;

const SUBMITTERS: usize = 64;

#[durable_task]
pub async fn ordinary(_padding: String) {}

pub fn padding() -> String {
    "x".repeat(80)
}

pub async fn end_to_end(url: &str, count: usize) -> Result<f64> {
    let (tasks, mut submitters) = (Runtime::open(url).await?, JoinSet::new());
    let started = Instant::now();
    for tasks in vec![tasks.clone(); SUBMITTERS] {
        submitters.spawn(async move {
            for _ in 0..count / SUBMITTERS {
                tasks.submit(ordinary(padding())).await?;
            }
            anyhow::Ok(())
        });
    }
    submitters.join_all().await.into_iter().collect::<Result<()>>()?;
    finish(tasks, count / SUBMITTERS * SUBMITTERS, started).await
}

pub async fn drain(url: &str, count: usize) -> Result<f64> {
    let submitter = Runtime::builder().store(url).submit_only().start().await?;
    for accepted in submitter.submit_all((0..count).map(|_| ordinary(padding()))).await {
        accepted?;
    }
    submitter.shutdown().await?;
    let started = Instant::now();
    finish(Runtime::open(url).await?, count, started).await
}

async fn finish(tasks: Runtime, count: usize, started: Instant) -> Result<f64> {
    tasks.idle().await;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    tasks.shutdown().await?;
    Ok(rate)
}
