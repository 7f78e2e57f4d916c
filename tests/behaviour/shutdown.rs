//! Every way for a node to stop, short of a crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::store::{Store, StoreError, StoreErrorKind};
use durable_tasks::{
    Context, Decision, Durability, Error, Placement, ShutdownReport, Status, SubmitErrorKind,
    TaskError, durable_task,
};
use support::probe::{GatedTask, double, gated};
use support::tap::Tap;
use support::{Backend, Probe, ms, on_each_store, secs};

fn tally(report: ShutdownReport) -> [u64; 3] {
    [report.finished, report.released, report.still_running]
}

/// A store that fails every commit until the flag is cleared.
fn switched_off(backend: &Backend) -> (impl Store, Arc<AtomicBool>) {
    let down = Arc::new(AtomicBool::new(true));
    let is_down = Arc::clone(&down);
    let tap = Tap::new(&backend.url, move |_| {
        let error = StoreError::new(StoreErrorKind::Unavailable, "down for the test");
        std::future::ready(if is_down.load(Ordering::SeqCst) { Err(error) } else { Ok(()) })
    });
    (tap, down)
}

on_each_store!(running_tasks_finish_and_all_else_is_stored);
async fn running_tasks_finish_and_all_else_is_stored(backend: Backend) {
    let builder = backend.builder().workers(1).queue_capacity(1).on_rejected(|_| Decision::Wait);
    let (tasks, raw) = (builder.start().await.unwrap(), backend.raw().await);
    let running = tasks.submit(gated(1)).await.unwrap();
    let queued = tasks.submit(gated(2)).await.unwrap();
    let mut waiting = tasks.submit(gated(3));
    assert!(tokio::time::timeout(ms(20), &mut waiting).await.is_err());

    // The shutdown goes on although this future is dropped.
    assert!(tokio::time::timeout(ms(20), tasks.shutdown()).await.is_err());
    assert_eq!(waiting.await.unwrap().placement(), Placement::Stored);
    assert_eq!(tasks.submit(gated(4)).await.unwrap().placement(), Placement::Stored);
    raw.until_count(Status::Pending, 3).await;

    backend.probe.open_gate();
    let other_handle = tasks.clone();
    let (report, same) = tokio::join!(tasks.shutdown(), other_handle.shutdown());
    assert_eq!([report, same, tasks.shutdown().await].map(|it| tally(it.unwrap())), [[1, 1, 0]; 3]);
    assert_eq!((running.result().await, queued.result().await), (Ok(1), Err(TaskError::ShutDown)));
    assert_eq!(backend.probe.starts(), [1]);

    backend.start().await.idle().await;
    assert_eq!(backend.probe.sorted_starts(), [1, 2, 3, 4]);
}

on_each_store!(an_interrupted_task_with_one_attempt_runs_again);
async fn an_interrupted_task_with_one_attempt_runs_again(backend: Backend) {
    let tasks = backend.builder().shutdown_timeout(ms(50)).start().await.unwrap();
    let handle = tasks.submit(gated(1)).await.unwrap();
    let awaiting = tokio::spawn(handle.result());
    backend.probe.until_started(1).await;
    assert_eq!(tally(tasks.shutdown().await.unwrap()), [0, 1, 0]);
    assert_eq!(
        (awaiting.await.unwrap(), backend.probe.interrupted()),
        (Err(TaskError::ShutDown), vec![1])
    );
    let state = backend.raw().await.record(handle.id()).await.state;
    assert_eq!((state.status, state.failures, state.crashes), (Status::Pending, 0, 0));

    backend.probe.open_gate();
    assert_eq!(backend.start().await.result::<GatedTask>(handle.id()).await, Ok(1));
}

#[durable_task(max_attempts = 1)]
fn stubborn(#[state] probe: Probe) {
    probe.note_start(0);
    probe.block_at_gate(0);
}

#[durable_task(max_attempts = 1)]
fn obliging(#[state] probe: Probe, #[context] context: Context) {
    probe.note_start(1);
    while !context.is_cancelled() {
        std::thread::sleep(ms(5));
    }
}

on_each_store!(a_plain_fn_keeps_its_lease_past_the_shutdown_unless_it_stops);
async fn a_plain_fn_keeps_its_lease_past_the_shutdown_unless_it_stops(backend: Backend) {
    let builder = backend.builder().durability(Durability::OnOverflow).lease(secs(1));
    let (tasks, raw) =
        (builder.shutdown_timeout(ms(50)).start().await.unwrap(), backend.raw().await);
    let stubborn = tasks.submit(stubborn()).await.unwrap().id();
    let obliging = tasks.submit(obliging()).await.unwrap().id();
    backend.probe.until_started(2).await;
    assert_eq!(tally(tasks.shutdown().await.unwrap()), [0, 1, 1]);
    // It returned normally, but only because it was told to stop.
    assert_eq!(raw.record(obliging).await.state.status, Status::Pending);

    tokio::time::sleep(ms(1500)).await;
    let now = raw.store.survey().await.unwrap().now;
    assert!(raw.record(stubborn).await.lease_until > now);
    backend.probe.open_gate();
    raw.until_status(stubborn, Status::Success).await;
}

on_each_store!(a_plain_fn_that_is_stored_late_is_renewed_only_once_it_is_stored);
async fn a_plain_fn_that_is_stored_late_is_renewed_only_once_it_is_stored(backend: Backend) {
    let (tap, down) = switched_off(&backend);
    let builder = backend.builder_without_store().custom_store(tap).lease(secs(1));
    let builder = builder.durability(Durability::OnOverflow).shutdown_timeout(ms(50));
    let tasks = builder.start().await.unwrap();
    let id = tasks.submit(stubborn()).await.unwrap().id();
    backend.probe.until_started(1).await;
    tasks.shutdown().await.unwrap_err();
    down.store(false, Ordering::SeqCst);
    assert_eq!(tally(tasks.shutdown().await.unwrap()), [0, 0, 1]);
    backend.probe.open_gate();
    backend.raw().await.until_status(id, Status::Success).await;
}

on_each_store!(afterwards_a_task_is_handed_back_and_calls_say_why);
async fn afterwards_a_task_is_handed_back_and_calls_say_why(backend: Backend) {
    for durability in [Durability::Always, Durability::OnOverflow] {
        let tasks = backend.builder().durability(durability).start().await.unwrap();
        tasks.shutdown().await.unwrap();
        let error = tasks.submit(double(1)).await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_landed()), (SubmitErrorKind::ShutDown, false));
        assert!(matches!(tasks.stats().await, Err(Error::ShutDown)));
        assert_eq!(tasks.result::<GatedTask>(error.id()).await, Err(TaskError::ShutDown));
        tasks.idle().await;
    }
    // A closed SQLite store is one file again, which can be copied on its own.
    assert!(!backend.folder.path().join("tasks.db-wal").exists());
}

on_each_store!(submits_that_race_a_shutdown_are_stored_or_handed_back);
async fn submits_that_race_a_shutdown_are_stored_or_handed_back(backend: Backend) {
    let mut accepted = Vec::new();
    for (round, durability) in (0..).zip([Durability::Always, Durability::OnOverflow].repeat(5)) {
        let tasks = backend.builder().workers(4).durability(durability).start().await.unwrap();
        let submitter = |first: u64| {
            let tasks = tasks.clone();
            async move {
                let mut accepted = Vec::new();
                for n in (round * 100 + first) * 1000..(round * 100 + first + 1) * 1000 {
                    match tasks.submit(double(n)).await {
                        Ok(_) => accepted.push(n),
                        Err(error) => assert_eq!(error.kind(), SubmitErrorKind::ShutDown),
                    }
                }
                accepted
            }
        };
        let submitters: tokio::task::JoinSet<_> = (0..8).map(submitter).collect();
        tokio::time::sleep(ms(5 + round * 3)).await;
        tasks.shutdown().await.unwrap();
        accepted.extend(submitters.join_all().await.concat());
    }
    backend.start().await.idle().await;
    accepted.sort_unstable();
    assert_eq!(backend.probe.sorted_starts(), accepted);
}

on_each_store!(dropping_every_handle_shuts_the_node_down);
async fn dropping_every_handle_shuts_the_node_down(backend: Backend) {
    let tasks = backend.builder().workers(1).queue_capacity(1).start().await.unwrap();
    tasks.submit_all([gated(1), gated(2)]).await;
    drop(tasks);
    backend.probe.open_gate();
    let raw = backend.raw().await;
    raw.until_count(Status::Success, 1).await;
    raw.until_count(Status::Pending, 1).await;
    assert_eq!(backend.probe.starts(), [1]);
}

on_each_store!(when_the_tokio_runtime_goes_its_tasks_go_back_to_the_store);
async fn when_the_tokio_runtime_goes_its_tasks_go_back_to_the_store(backend: Backend) {
    let inner = backend.clone();
    let host = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let tasks = inner.builder().workers(2).queue_capacity(500).start().await.unwrap();
                tasks.submit_all((0..500).map(gated)).await;
                tasks
            },
        )
    };
    let tasks = tokio::task::spawn_blocking(host).await.unwrap();
    assert_eq!(tally(tasks.shutdown().await.unwrap()), [0, 500, 0]);
    assert_eq!(backend.raw().await.count(Status::Pending).await, 500);
}

on_each_store!(a_panic_in_the_application_spends_no_attempt_of_its_tasks);
async fn a_panic_in_the_application_spends_no_attempt_of_its_tasks(backend: Backend) {
    let inner = backend.clone();
    let host = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let tasks = inner.start().await;
                tasks.submit_all((0..2).map(gated)).await;
                inner.probe.until_started(2).await;
                panic!("on purpose");
            },
        )
    };
    assert!(tokio::task::spawn_blocking(host).await.is_err());
    backend.raw().await.until_count(Status::Pending, 2).await;
}

on_each_store!(a_shutdown_without_its_store_says_so_and_keeps_trying);
async fn a_shutdown_without_its_store_says_so_and_keeps_trying(backend: Backend) {
    let (tap, down) = switched_off(&backend);
    let builder =
        backend.builder_without_store().custom_store(tap).durability(Durability::OnOverflow);
    let tasks = builder.shutdown_timeout(ms(50)).start().await.unwrap();
    tasks.submit_all((0..3).map(gated)).await;

    let error = tasks.shutdown().await.unwrap_err();
    assert!(
        matches!(error, Error::ShutdownIncomplete { unsettled: 3, only_in_memory: 3, .. }),
        "{error}"
    );
    support::assert_mentions(error, &["down for the test", "call shutdown again"]);
    down.store(false, Ordering::SeqCst);
    assert_eq!(tally(tasks.shutdown().await.unwrap()), [0, 3, 0]);
    assert_eq!(backend.raw().await.count(Status::Pending).await, 3);
}
