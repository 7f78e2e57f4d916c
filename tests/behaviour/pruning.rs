//! `keep_finished`.

use durable_tasks::store::{Insert, State};
use durable_tasks::{Status, TaskError};
use support::backend::pending;
use support::probe::{DoubleTask, double};
use support::{Backend, ms, on_each_store, secs};

on_each_store!(old_records_go_but_failures_stay_and_a_live_handle_keeps_its_result);
async fn old_records_go_but_failures_stay_and_a_live_handle_keeps_its_result(backend: Backend) {
    let raw = backend.raw().await;
    let ended =
        |status| Insert { state: State { status, ..State::default() }, ..pending("double", "{}") };
    raw.insert_all([Status::Failed, Status::Cancelled].map(ended)).await;
    let tasks = backend.builder().keep_finished(ms(100), 1_000_000).start().await.unwrap();
    let handles = tasks.submit_all((0..2500).map(double)).await;
    tasks.idle().await;
    let last = handles.last().unwrap().as_ref().unwrap().id();
    let finished = raw.record(last).await.updated_at;
    raw.until_count(Status::Success, 0).await;
    assert!(raw.store.survey().await.unwrap().now >= finished.plus(secs(30)));

    for (n, handle) in (0..).zip(&handles) {
        assert_eq!(handle.as_ref().unwrap().result().await, Ok(n * 2));
    }
    let id = handles[0].as_ref().unwrap().id();
    assert_eq!(tasks.result::<DoubleTask>(id).await, Err(TaskError::NotFound(id)));
    assert_eq!((raw.count(Status::Failed).await, raw.count(Status::Cancelled).await), (1, 0));
}

on_each_store!(the_count_keeps_the_newest_and_spares_the_last_30_seconds);
async fn the_count_keeps_the_newest_and_spares_the_last_30_seconds(backend: Backend) {
    let start = async || backend.builder().keep_finished(secs(3600), 3).start().await.unwrap();
    // Two nodes prune at once, and must not remove more for that.
    let (tasks, _other, raw) = (start().await, start().await, backend.raw().await);
    let mut ids = Vec::new();
    for n in 0..10 {
        let handle = tasks.submit(double(n)).await.unwrap();
        handle.result().await.unwrap();
        ids.push(handle.id());
        tokio::time::sleep(ms(3)).await;
    }
    let finished = raw.record(ids[6]).await.updated_at;
    raw.until_count(Status::Success, 3).await;
    assert!(raw.store.survey().await.unwrap().now >= finished.plus(secs(30)));
    for &id in &ids[7..] {
        assert!(raw.find(id).await.is_some());
    }
}
