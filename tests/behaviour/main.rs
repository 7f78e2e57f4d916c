//! What a user of the runtime sees, in one process and with a healthy store.

#![cfg(unix)]

mod attribute;
mod compression;
mod delays;
mod deploys;
mod memory_first;
mod overflow;
mod payloads;
mod pruning;
mod results;
mod retries;
mod setup;
mod shutdown;
mod submitting;
mod table;
mod tracks;
mod unit_testing;

use durable_tasks::{Runtime, Status, TaskId, TaskRecord};
use support::until;

async fn record(tasks: &Runtime, id: TaskId) -> TaskRecord {
    tasks.get(id).await.unwrap().expect("the task is stored")
}

async fn until_status(tasks: &Runtime, id: TaskId, status: Status) -> TaskRecord {
    until(&format!("the task is {status}"), async || record(tasks, id).await.status == status)
        .await;
    record(tasks, id).await
}

async fn until_attempts(tasks: &Runtime, id: TaskId, attempts: u32) -> TaskRecord {
    until("the attempts have ended", async || record(tasks, id).await.attempts >= attempts).await;
    record(tasks, id).await
}
