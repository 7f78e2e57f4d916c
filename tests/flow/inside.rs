//! Checkpoints, progress, the news of a shutdown, and middleware.

use std::sync::{Arc, Mutex};

use durable_tasks::store::{Set, Token, Write};
use durable_tasks::{
    CheckpointError, Context, Durability, Next, Progress, Retry, RunOutcome, Runtime, Status,
    durable_task, testing,
};
use support::fleet::Order;
use support::{Backend, Probe, assert_mentions, on_each_store, on_sqlite, secs, until};

use crate::tasks::{Act, charge, long, plain};
use crate::{Site, workers};

on_each_store!(a_long_task_goes_on_where_it_was_after_a_kill_and_a_deploy);
async fn a_long_task_goes_on_where_it_was_after_a_kill_and_a_deploy(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(1, &workers(1)).await;
    let handle = site.submit(long()).await;
    let until_at = async |done| {
        let progress = Some(Progress { done, total: 10 });
        until("its progress shows", async || site.record(handle.id()).await.progress == progress)
            .await;
    };
    (0..3).for_each(|step| site.stage.open_gate(step));
    until_at(3).await;
    site.replace_the_busy_one(&mut nodes, &workers(1)).await;
    site.until_runs(5).await;
    assert_eq!(site.record(handle.id()).await.crashes, 1);

    (3..6).for_each(|step| site.stage.open_gate(step));
    until_at(6).await;
    assert_eq!(site.record(handle.id()).await.crashes, 0);
    nodes[0].carry_out(Order::Shutdown).await;
    let record = site.record(handle.id()).await;
    assert_eq!((record.status, record.attempts, record.output), (Status::Pending, 0, None));

    let _next = site.fleet.start(&workers(1)).await;
    (6..10).for_each(|step| site.stage.open_gate(step));
    assert_eq!(handle.result().await, Ok(()));
    assert_eq!(site.numbers(), [0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 8, 9]);
    assert_eq!(site.record(handle.id()).await.progress, Some(Progress { done: 10, total: 10 }));
}

#[durable_task(max_attempts = 1)]
fn saves_late(#[state] probe: Probe, #[context] context: Context) {
    context.blocking_checkpoint(&1).unwrap();
    probe.note_start(0);
    probe.block_at_gate(0);
    if let Err(CheckpointError::Stale) = context.blocking_checkpoint(&2) {
        probe.note_start(1);
    }
}

on_each_store!(the_checkpoint_of_a_stale_run_is_refused);
async fn the_checkpoint_of_a_stale_run_is_refused(backend: Backend) {
    let site = Site::new(backend).await;
    // The checkpoint is the first write that gives this task a record.
    let builder = site.builder().durability(Durability::OnOverflow).lease(secs(600));
    let (tasks, raw) = (builder.start().await.unwrap(), site.backend.raw().await);
    let id = tasks.submit(saves_late()).await.unwrap().id();
    site.backend.probe.until_started(1).await;
    let record = raw.record(id).await;
    let taken_over =
        Set { token: Some(Token::random()), ..Set::new((&record).into(), record.state) };
    raw.write(Write::Set(taken_over)).await;
    site.backend.probe.open_gate();
    site.backend.probe.until_started(2).await;
    assert_eq!(raw.record(id).await.state.output.unwrap(), r#"{"checkpoint":1}"#);
}

#[durable_task(backoff = "1m")]
async fn counts_on(#[context] context: Context) -> anyhow::Result<u32> {
    let count = context.restored::<u32>()?.unwrap_or(0) + 1;
    context.checkpoint(&count).await?;
    (0..100_000).for_each(|done| context.progress(done, 100_000));
    anyhow::ensure!(count >= 3, "only {count}");
    let (not_finite, wrong_type) =
        (context.checkpoint(&f64::NAN).await, context.restored::<String>());
    assert_mentions(not_finite.unwrap_err(), &["the checkpoint holds a NaN"]);
    assert_mentions(wrong_type.unwrap_err(), &["the checkpoint can't be read"]);
    Ok(count)
}

#[tokio::test]
async fn a_retry_gets_the_checkpoint_and_so_can_a_unit_test() {
    let tasks = Runtime::test();
    let handle = tasks.submit(counts_on()).await.unwrap();
    for _ in 0..3 {
        tasks.drain().await;
        tasks.advance(secs(60));
    }
    assert_eq!(handle.result().await, Ok(3));
    assert_eq!(testing::run(counts_on()).restored(&6).await.unwrap(), 7);
}

#[durable_task(max_attempts = 1)]
fn blocks(#[state] probe: Probe) {
    probe.note_start(0);
    probe.block_at_gate(0);
}

on_sqlite!(middleware_wraps_every_run_and_sees_how_it_ends);
async fn middleware_wraps_every_run_and_sees_how_it_ends(backend: Backend) {
    let (site, log) = (Site::new(backend).await, Arc::new(Mutex::new(Vec::new())));
    let outer_log = Arc::clone(&log);
    let outer = move |next: Next| {
        let log = Arc::clone(&outer_log);
        async move {
            let run = format!("{} {:?} {}", next.name(), next.key(), next.context().attempt());
            let outcome = next.run().await;
            log.lock().unwrap().push(format!(
                "{run} {} {:?}",
                outcome.is_success(),
                outcome.error()
            ));
            outcome
        }
    };
    let inner = |next: Next| async move {
        match next.key() {
            Some("barred") => RunOutcome::failure("not here", Retry::Never),
            Some("broken") => panic!("in middleware"),
            _ => next.run().await,
        }
    };
    let tasks = site.builder().around(outer).around(inner).start().await.unwrap();
    let run = async |key: &str, act| {
        tasks.submit(plain(key.into(), 0, act)).await.unwrap().result().await
    };
    assert_eq!(run("a", Act::FailFirst(1)).await, Ok(0));
    assert_mentions(run("barred", Act::Pass).await.unwrap_err(), &["attempts: 1", "not here"]);
    assert_mentions(run("broken", Act::Pass).await.unwrap_err(), &["attempts: 3", "in middleware"]);
    run("b", Act::Panic).await.unwrap_err();
    site.backend.probe.open_gate();
    tasks.submit(blocks()).await.unwrap().result().await.unwrap();
    tasks.submit(charge("c".into(), 1, Act::Gate)).await.unwrap();
    until("it has timed out", async || log.lock().unwrap().len() >= 8).await;

    let log = log.lock().unwrap();
    assert_eq!(
        [0, 1, 2, 3, 6, 7].map(|line| &*log[line]),
        [
            r#"plain Some("a") 1 false Some("not yet")"#,
            r#"plain Some("a") 2 true None"#,
            r#"plain Some("barred") 1 false Some("not here")"#,
            r#"plain Some("b") 1 false Some("panicked: as it was told to")"#,
            r#"blocks None 1 true None"#,
            r#"charge Some("c") 1 false Some("timed out after 1s")"#,
        ]
    );
    assert_eq!(site.numbers_of("barred"), [0; 0]);
}

on_sqlite!(a_plain_function_that_middleware_gives_up_on_keeps_its_worker);
async fn a_plain_function_that_middleware_gives_up_on_keeps_its_worker(backend: Backend) {
    let site = Site::new(backend).await;
    let (probe, gave_up) = (site.backend.probe.clone(), Arc::new(tokio::sync::Notify::new()));
    let told = Arc::clone(&gave_up);
    let builder = site.builder().workers(1).queue_capacity(1).around(move |next: Next| {
        let (probe, told) = (probe.clone(), Arc::clone(&told));
        async move {
            let started = async {
                while probe.starts().is_empty() {
                    tokio::time::sleep(support::ms(5)).await;
                }
            };
            tokio::select! {
                outcome = next.run() => outcome,
                () = started => {
                    told.notify_one();
                    RunOutcome::failure("too slow", Retry::Never)
                }
            }
        }
    });
    let tasks = builder.start().await.unwrap();
    let handle = tasks.submit(blocks()).await.unwrap();
    gave_up.notified().await;
    tasks.submit(plain("k".into(), 0, Act::Pass)).await.unwrap();
    assert_eq!((site.record(handle.id()).await.status, site.runs()), (Status::Running, vec![]));
    site.backend.probe.open_gate();
    assert_mentions(handle.result().await.unwrap_err(), &["too slow"]);
}
