//! Typed results, by handle and by id, and `idle`.

use durable_tasks::store::{Insert, Set, State, Target, Write};
use durable_tasks::{Placement, Status, TaskError, TaskId};
use support::backend::{leased, pending};
use support::probe::{DoubleTask, GatedTask, double, gated, numbered};
use support::{Backend, assert_mentions, ms, on_each_store, secs};

on_each_store!(a_result_comes_from_another_node_and_after_a_restart);
async fn a_result_comes_from_another_node_and_after_a_restart(backend: Backend) {
    let web = backend.start_submit_only().await;
    let handle = web.submit(double(21)).await.unwrap();
    assert_eq!(handle.placement(), Placement::Stored);
    web.idle().await;
    assert!(tokio::time::timeout(ms(400), handle.result()).await.is_err());

    let worker = backend.start().await;
    assert_eq!(tokio::spawn(handle.result()).await.unwrap(), Ok(42));
    assert_eq!(handle.clone().result().await, Ok(42));
    worker.shutdown().await.unwrap();

    let id = format!(" {}\r\n", handle.id().to_string().to_uppercase()).parse().unwrap();
    assert_eq!(backend.start().await.result::<DoubleTask>(id).await, Ok(42));
}

on_each_store!(an_unknown_id_or_a_wrong_type_is_an_error);
async fn an_unknown_id_or_a_wrong_type_is_an_error(backend: Backend) {
    let (raw, tasks) = (backend.raw().await, backend.start().await);
    let unknown = TaskId::new();
    assert_eq!(tasks.result::<DoubleTask>(unknown).await, Err(TaskError::NotFound(unknown)));

    // Both give a u64, so only the name tells them apart.
    let id = tasks.submit(double(1)).await.unwrap().id();
    assert_mentions(tasks.result::<GatedTask>(id).await.unwrap_err(), &["\"double\"", "\"gated\""]);

    let stored = async |status, output: &'static str| {
        let state = State { status, output: Some(output.into()), ..State::default() };
        tasks
            .result::<DoubleTask>(raw.insert(Insert { state, ..pending("double", "{}") }).await)
            .await
    };
    assert_mentions(
        stored(Status::Success, "\"text\"").await.unwrap_err(),
        &["the output can't be read"],
    );
    assert_eq!(stored(Status::Cancelled, "").await, Err(TaskError::Cancelled));
}

on_each_store!(dropping_handles_changes_nothing);
async fn dropping_handles_changes_nothing(backend: Backend) {
    let tasks = backend.start().await;
    let handle = tasks.submit(gated(3)).await.unwrap();
    assert!(tokio::time::timeout(ms(20), handle.result()).await.is_err());
    let id = handle.id();
    drop(handle);
    backend.probe.open_gate();
    assert_eq!(tasks.result::<GatedTask>(id).await, Ok(3));
}

on_each_store!(idle_waits_for_what_runs_elsewhere_but_not_for_what_is_late_or_unknown);
async fn idle_waits_for_what_runs_elsewhere_but_not_for_what_is_late_or_unknown(backend: Backend) {
    let raw = backend.raw().await;
    raw.insert_all([pending("unknown", "{}"), leased("unknown", "{}", secs(600))]).await;
    let elsewhere = raw.record(raw.insert(leased("double", numbered(1), secs(600))).await).await;
    let tasks = backend.start().await;
    tasks.submit(double(2)).delay(secs(600)).await.unwrap();
    assert!(tokio::time::timeout(ms(400), tasks.idle()).await.is_err());

    raw.write(Write::Set(Set::new(Target::from(&elsewhere), State::default()))).await;
    tasks.idle().await;
    assert_eq!(backend.probe.starts(), [1]);
    assert_eq!(raw.count(Status::Success).await, 1);
}
