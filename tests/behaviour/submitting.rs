//! `submit` and `submit_all`.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::task::{Context, Waker};

use durable_tasks::store::Write;
use durable_tasks::{Placement, Status, SubmitErrorKind, TaskId, durable_task};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use support::probe::{double, gated};
use support::tap::Tap;
use support::{Backend, assert_mentions, ms, on_each_store, on_sqlite};
use tokio::task::JoinSet;

use crate::record;

on_each_store!(a_task_is_stored_before_submit_returns_and_kept_after_it_ran);
async fn a_task_is_stored_before_submit_returns_and_kept_after_it_ran(backend: Backend) {
    let tasks = backend.start().await;
    let handle = tasks.submit(gated(7)).await.unwrap();
    assert_eq!(handle.placement(), Placement::Pool);
    let held = record(&tasks, handle.id()).await;
    assert_eq!((held.name.as_str(), held.key.as_deref()), ("gated", Some("7")));
    assert_eq!((held.status, held.attempts, held.finished_at), (Status::Running, 0, None));
    assert_eq!(held.payload, br#"{"n":7}"#);

    backend.probe.open_gate();
    assert_eq!(handle.result().await, Ok(7));
    let done = record(&tasks, handle.id()).await;
    assert_eq!(
        (done.status, done.attempts, done.output),
        (Status::Success, 1, Some(b"7".to_vec()))
    );
    assert!(done.finished_at >= Some(done.created_at));
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.pending, stats.running, stats.success, stats.failed), (0, 0, 1, 0));
    assert_eq!(stats.by_name["gated"][&Status::Success], 1);
}

on_each_store!(a_repeated_id_is_the_same_task);
async fn a_repeated_id_is_the_same_task(backend: Backend) {
    let tasks = backend.start().await;
    let id = TaskId::new();
    let racing: JoinSet<_> = (0..20).map(|_| tasks.submit(double(4)).id(id)).collect();
    let mut handles: Vec<_> = racing.join_all().await.into_iter().map(Result::unwrap).collect();
    tasks.idle().await;
    handles.push(tasks.submit(double(5)).id(id).await.unwrap());

    assert_eq!(handles.iter().filter(|it| it.placement() == Placement::Duplicate).count(), 20);
    for handle in handles {
        assert_eq!((handle.id(), handle.result().await), (id, Ok(8)));
    }
    assert_eq!(backend.probe.starts(), [4]);
}

on_each_store!(submit_all_gives_results_in_order_and_writes_in_batches);
async fn submit_all_gives_results_in_order_and_writes_in_batches(backend: Backend) {
    let batches = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&batches);
    let tap = Tap::new(&backend.url, move |writes| {
        let inserts = writes.iter().filter(|it| matches!(it, Write::Insert(_))).count();
        seen.lock().unwrap().extend((inserts > 0).then_some(inserts));
        // Long enough for the next batch to gather, however slow the machine.
        async {
            tokio::time::sleep(ms(20)).await;
            Ok(())
        }
    });
    let tasks = backend.builder_without_store().custom_store(tap).start().await.unwrap();
    let numbers = Vec::from_iter(0..5000);
    let handles =
        tokio::spawn(tasks.submit_all(numbers.iter().copied().map(double))).await.unwrap();
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(handle.unwrap().result().await, Ok(n * 2));
    }
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..5000));
    let batches = batches.lock().unwrap();
    assert!(batches.len() < 500 && batches.iter().all(|&size| size <= 1000), "{batches:?}");
}

#[durable_task]
async fn sized(text: String) {
    drop(text);
}

on_each_store!(a_payload_over_the_limit_comes_back_and_spares_its_neighbours);
async fn a_payload_over_the_limit_comes_back_and_spares_its_neighbours(backend: Backend) {
    let tasks = backend.start().await;
    let longest = (8 << 20) - r#"{"text":""}"#.len();
    let lengths = [1, longest + 1, longest];
    let results = tasks.submit_all(lengths.map(|length| sized("x".repeat(length)))).await;
    let [Ok(small), Err(error), Ok(largest)] = <[_; 3]>::try_from(results).unwrap() else {
        panic!("the wrong tasks were refused");
    };
    assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::TooLarge, false));
    assert_mentions(&error, &["`sized`", "8388608 bytes", "max_payload", "not stored"]);
    assert_eq!(tasks.get(error.id()).await.unwrap(), None);
    assert_eq!(error.into_task().text.len(), longest + 1);
    assert_eq!((small.result().await, largest.result().await), (Ok(()), Ok(())));
}

/// Neither `Debug`, `Clone` nor `Sync`.
#[derive(serde::Serialize, serde::Deserialize)]
struct Awkward(Cell<u8>);

#[durable_task]
async fn keyed_awkwardly(#[key] key: String, awkward: Awkward) {
    drop((key, awkward));
}

on_sqlite!(an_error_converts_to_anyhow_whatever_the_task);
async fn an_error_converts_to_anyhow_whatever_the_task(backend: Backend) {
    let tasks = backend.start().await;
    let submit = async |length| -> anyhow::Result<()> {
        tokio::spawn(tasks.submit(keyed_awkwardly("k".repeat(length), Awkward(1.into()))))
            .await??;
        Ok(())
    };
    submit(1024).await.unwrap();
    assert_mentions(submit(1025).await.unwrap_err(), &["key is over 1024 bytes"]);
}

on_each_store!(a_dropped_submit_runs_once_or_was_never_stored_and_leaks_no_slot);
async fn a_dropped_submit_runs_once_or_was_never_stored_and_leaks_no_slot(backend: Backend) {
    let wait_for_odd = |task: &durable_tasks::Rejected<'_>| match task.id().as_bytes()[15] % 2 {
        0 => durable_tasks::Decision::Persist,
        _ => durable_tasks::Decision::Wait,
    };
    let builder = backend.builder().workers(2).queue_capacity(1).on_rejected(wait_for_odd);
    let tasks = builder.start().await.unwrap();
    let mut random = StdRng::seed_from_u64(7);
    let ids: Vec<_> = (0..1000).map(|_| TaskId::from_bytes(random.random())).collect();
    for (n, &id) in (0..).zip(&ids) {
        let mut submit = tasks.submit(double(n)).id(id);
        for _ in 0..random.random_range(0..4) {
            if std::pin::Pin::new(&mut submit)
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_ready()
            {
                break;
            }
            std::thread::sleep(std::time::Duration::from_micros(random.random_range(0..400)));
        }
        drop(submit);
        tokio::task::yield_now().await;
    }
    tasks.idle().await;

    let mut stored = Vec::new();
    for (n, &id) in (0..).zip(&ids) {
        stored.extend(tasks.get(id).await.unwrap().map(|_| n));
    }
    assert!((100..900).contains(&stored.len()), "{} were stored", stored.len());
    assert_eq!(backend.probe.sorted_starts(), stored);
    for n in 0..3 {
        assert_eq!(tasks.submit(gated(n)).await.unwrap().placement(), Placement::Pool);
    }
}

on_each_store!(a_store_that_is_busy_but_answers_fails_nobody);
async fn a_store_that_is_busy_but_answers_fails_nobody(backend: Backend) {
    let tap = Tap::new(&backend.url, |_| async {
        tokio::time::sleep(ms(250)).await;
        Ok(())
    });
    let builder = backend.builder_without_store().custom_store(tap).submit_only();
    let tasks = builder.start().await.unwrap();
    // Twelve batches or more, so the last callers wait longer than the 2 s deadline.
    let callers: JoinSet<_> = (0..12_000).map(|n| tasks.submit(double(n))).collect();
    assert!(callers.join_all().await.iter().all(Result::is_ok));
    assert_eq!(tasks.stats().await.unwrap().pending, 12_000);
}

on_sqlite!(a_store_that_panics_fails_its_callers_and_nothing_else);
async fn a_store_that_panics_fails_its_callers_and_nothing_else(backend: Backend) {
    let tap = Tap::new(&backend.url, |writes| async move {
        let gated = |write: &Write| matches!(write, Write::Insert(it) if it.name == "gated");
        assert!(!writes.iter().any(gated), "on purpose");
        Ok(())
    });
    let builder = backend.builder_without_store().custom_store(tap).store_timeout(ms(1000));
    let tasks = builder.start().await.unwrap();
    assert_mentions(tasks.submit(gated(1)).await.unwrap_err(), &["panicked"]);
    assert_eq!(tasks.submit(double(2)).await.unwrap().result().await, Ok(4));
}
