//! `delay` and `at`.

use std::time::{Duration, Instant, SystemTime};

use durable_tasks::{Decision, Placement, Status};
use support::probe::{double, gated};
use support::{Backend, ms, on_each_store, secs};

use crate::record;

on_each_store!(delayed_tasks_run_in_order_of_time_and_never_early);
async fn delayed_tasks_run_in_order_of_time_and_never_early(backend: Backend) {
    let tasks = backend.builder().workers(1).start().await.unwrap();
    let (started, later) = (Instant::now(), SystemTime::now() + secs(2));
    let at = tasks.submit(double(2)).at(later).await.unwrap();
    let after = tasks.submit(double(1)).delay(ms(60)).await.unwrap();
    assert_eq!((at.placement(), after.placement()), (Placement::Stored, Placement::Stored));

    after.result().await.unwrap();
    assert!(started.elapsed() >= ms(60));
    at.result().await.unwrap();
    assert!(SystemTime::now() >= later);
    assert_eq!(backend.probe.starts(), [1, 2]);
}

on_each_store!(a_delay_outlives_its_node_and_asks_no_handler);
async fn a_delay_outlives_its_node_and_asks_no_handler(backend: Backend) {
    let builder = backend.builder().workers(1).queue_capacity(0).shutdown_timeout(ms(1));
    let first = builder.on_rejected(|_| Decision::Abort).start().await.unwrap();
    first.submit(gated(0)).await.unwrap();
    let id = first.submit(double(1)).delay(ms(300)).await.unwrap().id();
    first.shutdown().await.unwrap();
    assert_eq!(backend.start().await.result::<support::probe::DoubleTask>(id).await, Ok(2));
}

on_each_store!(extreme_times_are_taken_at_their_word);
async fn extreme_times_are_taken_at_their_word(backend: Backend) {
    let tasks = backend.start().await;
    let never = tasks.submit(double(0)).delay(Duration::MAX).await.unwrap().id();
    let long_ago = tasks.submit(double(1)).at(SystemTime::UNIX_EPOCH - secs(1)).await.unwrap();
    assert_eq!(long_ago.result().await, Ok(2));
    tasks.idle().await;
    assert_eq!(
        tasks.submit(double(2)).delay(Duration::ZERO).await.unwrap().placement(),
        Placement::Pool
    );

    let waiting = record(&tasks, never).await;
    assert_eq!(waiting.status, Status::Pending);
    assert!(waiting.due_at > SystemTime::now() + secs(7000 * 365 * 86_400));
}
