//! `Durability::OnOverflow`.

use durable_tasks::{Builder, Context, Durability, Placement, Stats, Status, TaskId, durable_task};
use support::probe::{GatedTask, double, gated};
use support::{Backend, ms, on_each_store};

use crate::{record, until_status};

fn memory_first(backend: &Backend) -> Builder {
    backend.builder().durability(Durability::OnOverflow)
}

on_each_store!(a_task_that_fits_and_succeeds_never_reaches_the_store);
async fn a_task_that_fits_and_succeeds_never_reaches_the_store(backend: Backend) {
    let tasks = memory_first(&backend).start().await.unwrap();
    let handle = tasks.submit(gated(5)).await.unwrap();
    let mut by_id = Box::pin(tasks.result::<GatedTask>(handle.id()));
    assert!(tokio::time::timeout(ms(300), &mut by_id).await.is_err());
    backend.probe.open_gate();
    assert_eq!((by_id.await, handle.result().await), (Ok(5), Ok(5)));

    for n in 0..2000 {
        assert_eq!(tasks.submit(double(n)).await.unwrap().result().await, Ok(n * 2));
    }
    assert_eq!(tasks.stats().await.unwrap(), Stats::default());
}

#[durable_task(max_attempts = 2, backoff = "1ms")]
async fn fails_until(attempt: u32, #[context] context: Context) -> Result<(), &'static str> {
    if context.attempt() < attempt { Err("not yet") } else { Ok(()) }
}

on_each_store!(a_task_is_stored_when_retried_failed_delayed_or_given_an_id);
async fn a_task_is_stored_when_retried_failed_delayed_or_given_an_id(backend: Backend) {
    let tasks = memory_first(&backend).start().await.unwrap();
    let id = TaskId::new();
    for (handle, status, attempts) in [
        (tasks.submit(fails_until(2)).await, Status::Success, 2),
        (tasks.submit(fails_until(3)).await, Status::Failed, 2),
        (tasks.submit(fails_until(1)).delay(ms(1)).await, Status::Success, 1),
        (tasks.submit(fails_until(1)).id(id).await, Status::Success, 1),
    ] {
        let handle = handle.unwrap();
        assert_eq!(handle.result().await.is_ok(), status == Status::Success);
        assert_eq!(until_status(&tasks, handle.id(), status).await.attempts, attempts);
    }
    assert_eq!(
        tasks.submit(fails_until(1)).id(id).await.unwrap().placement(),
        Placement::Duplicate
    );
}

on_each_store!(a_task_is_stored_when_rejected_or_caught_by_shutdown);
async fn a_task_is_stored_when_rejected_or_caught_by_shutdown(backend: Backend) {
    let builder = memory_first(&backend).workers(1).queue_capacity(1).shutdown_timeout(ms(10));
    let tasks = builder.start().await.unwrap();
    let rejected = tasks.submit_all((1..=3).map(gated)).await.pop().unwrap().unwrap();
    assert_eq!(record(&tasks, rejected.id()).await.status, Status::Pending);
    assert_eq!(tasks.stats().await.unwrap().pending, 1);
    assert_eq!(tasks.shutdown().await.unwrap().released, 2);

    backend.probe.open_gate();
    let restarted = backend.start().await;
    restarted.idle().await;
    assert_eq!(restarted.stats().await.unwrap().success, 3);
}
