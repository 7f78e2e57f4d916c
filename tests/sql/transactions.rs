//! `submit(task).within(&mut tx)`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::{Decision, Placement, Status, SubmitErrorKind, TaskError, TaskId};
use sqlx::Acquire;
use support::probe::{double, gated};
use support::sql::{Application, pool};
use support::{Backend, assert_mentions, ms, on_each_sqlx, secs};

on_each_sqlx!(the_task_exists_only_once_the_transaction_commits);
async fn the_task_exists_only_once_the_transaction_commits<DB: Application>(backend: Backend) {
    let (worker, web) = (backend.start().await, backend.start_submit_only().await);
    for (n, tasks) in [(1, &worker), (2, &web)] {
        let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
        let handle = tasks.submit(double(n)).within(&mut transaction).await.unwrap();
        assert_eq!(handle.placement(), Placement::Stored);

        // A result that is awaited early neither fails nor comes.
        let result = tokio::spawn(handle.result());
        tokio::time::sleep(ms(600)).await;
        assert!(!result.is_finished() && !backend.probe.starts().contains(&n));
        assert_eq!(tasks.get(handle.id()).await.unwrap(), None);
        transaction.commit().await.unwrap();
        assert_eq!(result.await.unwrap(), Ok(n * 2));
    }
}

on_each_sqlx!(a_result_that_races_the_commit_is_never_not_found);
async fn a_result_that_races_the_commit_is_never_not_found<DB: Application>(backend: Backend) {
    let (tasks, pool) = (backend.start().await, pool::<DB>(&backend, 1));
    let mut results = Vec::new();
    for n in 0..150 {
        let mut transaction = pool.begin().await.unwrap();
        let handle = tasks.submit(double(n)).within(&mut transaction).await.unwrap();
        results.push(tokio::spawn(handle.result()));
        tokio::time::sleep(ms(n % 8)).await;
        transaction.commit().await.unwrap();
    }
    for (n, result) in (0..).zip(results) {
        assert_eq!(result.await.unwrap(), Ok(n * 2));
    }
}

on_each_sqlx!(after_any_kind_of_rollback_the_result_is_an_error);
async fn after_any_kind_of_rollback_the_result_is_an_error<DB: Application>(backend: Backend) {
    let (tasks, pool) = (backend.start().await, pool::<DB>(&backend, 1));
    let mut handles = Vec::new();

    let mut transaction = pool.begin().await.unwrap();
    handles.push(tasks.submit(double(1)).within(&mut transaction).await.unwrap());
    transaction.rollback().await.unwrap();

    let mut transaction = pool.begin().await.unwrap();
    let mut savepoint = (&mut transaction).begin().await.unwrap();
    handles.push(tasks.submit(double(2)).within(&mut savepoint).await.unwrap());
    savepoint.rollback().await.unwrap();
    transaction.commit().await.unwrap();

    let mut dropped = pool.begin().await.unwrap();
    handles.push(tasks.submit(double(3)).within(&mut dropped).await.unwrap());
    drop(dropped);

    for handle in handles {
        assert_eq!(handle.result().await, Err(TaskError::NotFound(handle.id())));
    }
    assert!(backend.probe.starts().is_empty());
}

on_each_sqlx!(a_duplicate_leaves_the_transaction_usable);
async fn a_duplicate_leaves_the_transaction_usable<DB: Application>(backend: Backend) {
    let tasks = backend.start().await;
    let (stored, new) = (tasks.submit(double(1)).await.unwrap().id(), TaskId::new());
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    let mut handles = Vec::new();
    for (n, id, placement) in [
        (2, stored, Placement::Duplicate),
        (3, new, Placement::Stored),
        (4, new, Placement::Duplicate),
    ] {
        handles.push(tasks.submit(double(n)).id(id).within(&mut transaction).await.unwrap());
        assert_eq!(handles.last().unwrap().placement(), placement);
    }
    transaction.commit().await.unwrap();
    for (handle, output) in handles.iter().zip([2, 6, 6]) {
        assert_eq!(handle.result().await, Ok(output));
    }
    assert_eq!(backend.probe.sorted_starts(), [1, 3]);
}

on_each_sqlx!(it_is_pending_whatever_the_pool_and_keeps_its_delay_and_key);
async fn it_is_pending_whatever_the_pool_and_keeps_its_delay_and_key<DB: Application>(
    backend: Backend,
) {
    let asked = Arc::new(AtomicBool::new(false));
    let note = Arc::clone(&asked);
    let builder = backend.builder().workers(1).queue_capacity(0).on_rejected(move |_| {
        note.store(true, Ordering::SeqCst);
        Decision::Abort
    });
    let tasks = builder.start().await.unwrap();
    tasks.submit(gated(0)).await.unwrap();

    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    let now = tasks.submit(gated(1)).within(&mut transaction).await.unwrap();
    let later = tasks.submit(gated(2)).delay(secs(90)).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(tasks.get(now.id()).await.unwrap().unwrap().status, Status::Pending);
    let later = tasks.get(later.id()).await.unwrap().unwrap();
    assert_eq!(later.due_at.duration_since(later.created_at).unwrap().as_secs(), 90);
    assert_eq!((later.key.as_deref(), asked.load(Ordering::SeqCst)), (Some("2"), false));
    backend.probe.open_gate();
    assert_eq!(now.result().await, Ok(1));
}

on_each_sqlx!(the_wrong_database_is_an_error_and_never_a_fallback);
async fn the_wrong_database_is_an_error_and_never_a_fallback<DB: Application>(backend: Backend) {
    let other_kind = if backend.is_postgres() { Backend::mysql() } else { Backend::postgres() };
    let file = backend.in_file("tasks.db");
    let tasks = other_kind.builder().store(&file.url).start().await.unwrap();
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    let error = tasks.submit(double(1)).within(&mut transaction).await.unwrap_err();
    assert_eq!(error.kind(), SubmitErrorKind::WrongDatabase);
    assert_mentions(&error, &[&format!("transaction is on {}", DB::NAME), "tasks.db"]);
    assert_eq!((error.into_task().n, DB::run(&mut transaction, "SELECT 1").await), (1, 1));

    // The right kind, but not the store's database.
    let tasks = backend.builder().store(&file.url).start().await.unwrap();
    let mut transaction = pool::<DB>(&backend.clone().in_own_database(), 1).begin().await.unwrap();
    let error = tasks.submit(double(1)).within(&mut transaction).await.unwrap_err();
    assert_mentions(error, &["lacks the durable_tasks tables"]);
    assert_eq!(tasks.stats().await.unwrap().by_name.len(), 0);
}

on_each_sqlx!(a_database_that_is_a_fallback_takes_it_too);
async fn a_database_that_is_a_fallback_takes_it_too<DB: Application>(backend: Backend) {
    let file = backend.in_file("tasks.db");
    let tasks = file.builder().store(&backend.url).start().await.unwrap();
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    // It can be spawned, as a web handler would be.
    let submitting = tokio::spawn(async move {
        let handle = tasks.submit(double(1)).within(&mut transaction).await.unwrap();
        transaction.commit().await.unwrap();
        handle
    });
    let handle = submitting.await.unwrap();
    assert_eq!(handle.result().await, Ok(2));
    file.raw().await.until_count(Status::Success, 1).await;
}

on_each_sqlx!(a_rollback_is_told_while_a_later_store_is_down);
async fn a_rollback_is_told_while_a_later_store_is_down<DB: Application>(backend: Backend) {
    let down = format!("redis://127.0.0.1:{}", support::server::free_port());
    let tasks = backend.builder().store(down).start().await.unwrap();
    let mut transaction = pool::<DB>(&backend, 1).begin().await.unwrap();
    let handle = tasks.submit(double(1)).within(&mut transaction).await.unwrap();
    transaction.rollback().await.unwrap();
    assert_eq!(handle.result().await, Err(TaskError::NotFound(handle.id())));
    assert_eq!(tasks.shutdown().await.unwrap().unreachable_fallbacks, 1);
}
