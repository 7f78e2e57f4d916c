//! A store that takes two commits at once, and one that doesn't.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use durable_tasks::store::{StoreError, StoreErrorKind, Write};
use durable_tasks::{Runtime, SubmitErrorKind};
use support::backend::leased;
use support::probe::{double, gated, numbered};
use support::tap::{Tap, refuse_inserts};
use support::{Backend, ms, on_each_store, on_sqlite, secs, until};
use tokio::task::JoinSet;

/// The store never answers a commit that has such a write.
async fn start_with_a_stall(backend: &Backend, stalls: fn(&Write) -> bool) -> Runtime {
    let store = Tap::new(&backend.url, move |writes| async move {
        if writes.iter().any(stalls) { std::future::pending().await } else { Ok(()) }
    });
    let builder = backend.builder_without_store().custom_store(store);
    builder.store_timeout(secs(3)).start().await.unwrap()
}

on_each_store!(tasks_are_accepted_and_run_while_the_ends_of_runs_are_held_up);
async fn tasks_are_accepted_and_run_while_the_ends_of_runs_are_held_up(backend: Backend) {
    let tasks = start_with_a_stall(&backend, |write| matches!(write, Write::Set(_))).await;
    for n in 0..5 {
        tasks.submit(double(n)).delay(ms(n % 2)).await.unwrap();
        backend.probe.until_started(n as usize + 1).await;
    }
    assert_eq!(tasks.stats().await.unwrap().running, 5);
}

on_sqlite!(a_caller_doesnt_hang_on_a_store_that_answers_all_but_inserts);
async fn a_caller_doesnt_hang_on_a_store_that_answers_all_but_inserts(backend: Backend) {
    let tasks = start_with_a_stall(&backend, |write| matches!(write, Write::Insert(_))).await;
    let error = tasks.submit(double(1)).await.unwrap_err();
    assert_eq!(error.kind(), SubmitErrorKind::StoreUnavailable);
}

on_sqlite!(time_spent_behind_the_other_commit_doesnt_count_against_a_caller);
async fn time_spent_behind_the_other_commit_doesnt_count_against_a_caller(backend: Backend) {
    static DISK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let store = Tap::new(&backend.url, |_: Arc<[Write]>| async {
        let _one_at_a_time = DISK.lock().await;
        tokio::time::sleep(ms(1800)).await;
        Ok(())
    });
    let builder = backend.builder_without_store().custom_store(store).lease(secs(60));
    let tasks = builder.store_timeout(secs(3)).start().await.unwrap();
    for n in 0..2 {
        until("another commit has the disk", async || DISK.try_lock().is_err()).await;
        tasks.submit(double(n)).await.unwrap();
    }
}

on_sqlite!(a_store_that_doesnt_ask_for_two_commits_gets_one_at_a_time);
async fn a_store_that_doesnt_ask_for_two_commits_gets_one_at_a_time(backend: Backend) {
    static UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);
    let mut store = Tap::new(&backend.url, |_: Arc<[Write]>| async {
        MOST.fetch_max(UNDER_WAY.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        tokio::time::sleep(ms(5)).await;
        UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
        Ok(())
    });
    store.takes_two_commits = false;
    let tasks = backend.builder_without_store().custom_store(store).start().await.unwrap();
    for first in (0..200).step_by(10) {
        JoinSet::from_iter((first..first + 10).map(|n| tasks.submit(double(n)))).join_all().await;
    }
    until("all have succeeded", async || tasks.stats().await.unwrap().success == 200).await;
    assert_eq!(MOST.load(Ordering::SeqCst), 1);
}

on_sqlite!(submits_to_a_full_store_dont_keep_the_stored_tasks_from_running);
async fn submits_to_a_full_store_dont_keep_the_stored_tasks_from_running(backend: Backend) {
    static IS_FULL: AtomicBool = AtomicBool::new(false);
    let mut store = Tap::new(&backend.url, |writes: Arc<[Write]>| async move {
        let has_an_insert = writes.iter().any(|write| matches!(write, Write::Insert(_)));
        if has_an_insert && IS_FULL.load(Ordering::SeqCst) {
            tokio::time::sleep(ms(100)).await;
            return Err(StoreError::new(StoreErrorKind::Full, "it is full"));
        }
        Ok(())
    });
    store.takes_two_commits = false;
    let builder = backend.builder_without_store().custom_store(store);
    let tasks = builder.store_timeout(secs(30)).start().await.unwrap();
    tasks.submit(gated(1)).await.unwrap();
    tasks.submit(double(2)).delay(secs(1)).await.unwrap();

    IS_FULL.store(true, Ordering::SeqCst);
    // They don't wait for their answers, so every batch has some.
    let mut submits = JoinSet::new();
    until("both have succeeded", async || {
        submits.spawn(tasks.submit(double(3)).delay(secs(600)).into_future());
        if submits.len() == 5 {
            backend.probe.open_gate();
        }
        tasks.stats().await.unwrap().success == 2
    })
    .await;
    for answer in submits.join_all().await {
        let error = answer.unwrap_err();
        assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::StoreFull, false));
    }
}

on_each_store!(submits_to_a_full_store_dont_put_off_the_rescue_of_a_dead_nodes_task);
async fn submits_to_a_full_store_dont_put_off_the_rescue_of_a_dead_nodes_task(backend: Backend) {
    let store = Tap::new(&backend.url, refuse_inserts);
    let raw = backend.raw().await;
    raw.insert(leased("double", numbered(1), ms(1))).await;
    let builder = backend.builder_without_store().custom_store(store);
    let tasks = builder.lease(secs(2)).start().await.unwrap();
    until("the task has run", async || {
        let refused = tasks.submit(double(2)).delay(secs(600)).await.unwrap_err();
        assert_eq!(refused.kind(), SubmitErrorKind::StoreFull);
        backend.probe.starts() == [1]
    })
    .await;
}
