//! The SQL stores beside a DBA, and beside the application's own use of the database.

#![cfg(unix)]

mod access;
mod express;
mod locks;
mod planner;
mod pools;
mod schema;
mod shell;
mod transactions;

use durable_tasks::Runtime;
use support::ms;
use support::probe::double;

/// Takes a task through an insert, a claim and a settle.
async fn assert_runs_a_task(tasks: &Runtime) {
    assert_eq!(tasks.submit(double(2)).delay(ms(1)).await.unwrap().result().await, Ok(4));
}
