//! What the attribute's odder forms do at run time. That they compile cleanly is in `ui-tests`.

use durable_tasks::{Task, durable_task};
use support::{Backend, on_sqlite};

use crate::record;

#[durable_task]
async fn r#match(
    r#type: u8,
    mut total: u8,
    (x, y): (u8, u8),
    _: bool,
    #[cfg(any())] absent: NoSuchType,
    #[cfg(test)]
    #[cfg_attr(test, key, serde(rename = "renamed"))]
    #[cfg_attr(any(), state)]
    present: u8,
) -> Result<u8, String> {
    total += r#type + x + y + present;
    Ok(total)
}

on_sqlite!(odd_parameters_are_stored_under_plain_names);
async fn odd_parameters_are_stored_under_plain_names(backend: Backend) {
    let tasks = backend.start().await;
    let handle = tasks.submit(r#match(1, 2, (3, 4), true, 5)).await.unwrap();
    assert_eq!(handle.result().await, Ok(15));
    let stored = record(&tasks, handle.id()).await;
    assert_eq!(
        (stored.name.as_str(), MatchTask::NAME, stored.key.as_deref()),
        ("match", "match", Some("5"))
    );
    assert_eq!(stored.payload, br#"{"type":1,"total":2,"x_y":[3,4],"arg3":true,"renamed":5}"#);
}

#[durable_task]
fn may_block() -> anyhow::Result<u8> {
    // This panics on a thread that runs async tasks.
    Ok(tokio::runtime::Handle::current().block_on(async { 1 }))
}

on_sqlite!(a_plain_fn_runs_on_a_blocking_thread);
async fn a_plain_fn_runs_on_a_blocking_thread(backend: Backend) {
    let handle = backend.start().await.submit(may_block()).await.unwrap();
    assert_eq!(handle.result().await, Ok(1));
}

#[test]
fn a_task_shows_none_of_its_arguments() {
    assert_eq!(format!("{:?}", r#match(1, 2, (3, 4), true, 5)), "MatchTask { .. }");
}
