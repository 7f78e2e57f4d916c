//! Errors, panics, timeouts and dead letters.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, ensure};
use durable_tasks::store::{Insert, State};
use durable_tasks::{Context, Error, Retry, Status, TaskError, TaskId, durable_task};
use serde::{Deserialize, Serialize};
use support::backend::pending;
use support::probe::double;
use support::{Backend, Probe, assert_mentions, ms, on_each_store, secs};

use crate::{record, until_attempts, until_status};

#[durable_task(max_attempts = 3, backoff = "40ms..1s")]
async fn succeeds_at(
    attempt: u32,
    #[state] probe: Probe,
    #[context] context: Context,
) -> anyhow::Result<TaskId> {
    probe.note_start(context.attempt().into());
    if context.attempt() < attempt {
        Err(std::io::Error::other("the cause"))
            .context(format!("attempt {}", context.attempt()))?;
    }
    Ok(context.id())
}

on_each_store!(errors_are_retried_after_a_growing_backoff);
async fn errors_are_retried_after_a_growing_backoff(backend: Backend) {
    let tasks = backend.start().await;
    let started = Instant::now();
    let handle = tasks.submit(succeeds_at(3)).await.unwrap();
    assert_eq!(handle.result().await, Ok(handle.id()));
    assert!(started.elapsed() >= ms(40 + 72));
    assert_eq!(backend.probe.starts(), [1, 2, 3]);
    let done = record(&tasks, handle.id()).await;
    assert_eq!((done.attempts, done.last_error.as_deref()), (3, Some("attempt 2: the cause")));
}

on_each_store!(a_task_out_of_attempts_is_kept_until_it_is_retried);
async fn a_task_out_of_attempts_is_kept_until_it_is_retried(backend: Backend) {
    let tasks = backend.start().await;
    let handle = tasks.submit(succeeds_at(5)).await.unwrap();
    let failure =
        |attempts| TaskError::Failed { attempts, error: format!("attempt {attempts}: the cause") };
    assert_eq!(handle.result().await, Err(failure(3)));
    assert_eq!(tasks.stats().await.unwrap().failed, 1);

    tasks.retry(handle.id()).await.unwrap();
    assert_eq!(tasks.result::<SucceedsAtTask>(handle.id()).await, Err(failure(4)));
    tasks.retry(handle.id()).await.unwrap();
    assert_eq!(handle.result().await, Ok(handle.id()));

    let again = tasks.retry(handle.id()).await;
    assert!(matches!(again, Err(Error::WrongStatus { status: Status::Success, .. })), "{again:?}");
    assert!(matches!(tasks.retry(TaskId::new()).await, Err(Error::NotFound(_))));
}

#[durable_task(max_attempts = 2, backoff = "1ms")]
async fn panics(#[key] text: String) {
    panic!("{text}");
}

#[durable_task(max_attempts = 2, backoff = "1ms")]
fn panics_on_a_thread(#[key] text: String) {
    panic!("{text}");
}

#[durable_task(max_attempts = 2, backoff = "1ms")]
async fn errs(#[key] text: String, times: usize) -> Result<(), String> {
    Err(text.repeat(times))
}

on_each_store!(panics_and_odd_text_spend_attempts_and_harm_nothing_else);
async fn panics_and_odd_text_spend_attempts_and_harm_nothing_else(backend: Backend) {
    let tasks = backend.builder().workers(1).start().await.unwrap();
    let text = || "a\0b".to_owned();
    for (id, expected) in [
        (tasks.submit(panics(text())).await.unwrap().id(), "panicked: a\u{fffd}b"),
        (tasks.submit(panics_on_a_thread(text())).await.unwrap().id(), "panicked: a\u{fffd}b"),
        (tasks.submit(errs(text(), 1)).await.unwrap().id(), "a\u{fffd}b"),
    ] {
        let failed = until_status(&tasks, id, Status::Failed).await;
        assert_eq!((failed.attempts, failed.last_error.as_deref()), (2, Some(expected)));
        assert_eq!(failed.key, Some(text()));
    }

    let long = tasks.submit(errs("語".into(), 350_000)).await.unwrap().id();
    let failed = until_status(&tasks, long, Status::Failed).await;
    assert_eq!(failed.last_error, Some("語".repeat(1364) + "…"));
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
}

#[durable_task(max_attempts = 2, backoff = "1ms", timeout = "50ms")]
async fn hangs(#[state] probe: Probe, #[context] context: Context) {
    let watcher = probe.clone();
    tokio::spawn(async move {
        context.cancelled().await;
        watcher.note_start(context.attempt().into());
    });
    probe.pass_gate(0).await;
}

on_each_store!(a_timeout_drops_the_run_tells_its_context_and_spends_an_attempt);
async fn a_timeout_drops_the_run_tells_its_context_and_spends_an_attempt(backend: Backend) {
    let tasks = backend.start().await;
    let result = tasks.submit(hangs()).await.unwrap().result().await;
    assert_eq!(
        result,
        Err(TaskError::Failed { attempts: 2, error: "timed out after 50ms".into() })
    );
    backend.probe.until_started(2).await;
    assert_eq!(
        (backend.probe.sorted_starts(), backend.probe.interrupted()),
        (vec![1, 2], vec![0, 0])
    );
}

#[durable_task(max_attempts = 1, timeout = "50ms")]
fn overruns(#[state] probe: Probe, #[context] context: Context) {
    while !context.is_cancelled() {
        std::thread::sleep(ms(5));
    }
    probe.note_start(100);
    probe.block_at_gate(0);
}

on_each_store!(a_plain_fn_keeps_its_slot_and_lease_past_its_timeout);
async fn a_plain_fn_keeps_its_slot_and_lease_past_its_timeout(backend: Backend) {
    let tasks = backend.builder().workers(1).lease(secs(1)).start().await.unwrap();
    let slow = tasks.submit(overruns()).await.unwrap();
    let next = tasks.submit(double(1)).await.unwrap();
    tokio::time::sleep(secs(2)).await;
    assert_eq!(backend.probe.starts(), [100]);
    let raw = backend.raw().await;
    let now = raw.store.survey().await.unwrap().now;
    assert!(raw.record(slow.id()).await.lease_until > now);

    backend.probe.open_gate();
    assert_mentions(slow.result().await.unwrap_err(), &["timed out"]);
    assert_eq!(next.result().await, Ok(2));
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Trouble {
    Permanent,
    RateLimited,
    NotYet,
    Baffling,
}

impl std::fmt::Display for Trouble {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Trouble {}

fn judge(trouble: &Trouble) -> Retry {
    match trouble {
        Trouble::Permanent => Retry::Never,
        Trouble::RateLimited => Retry::After(secs(500)),
        Trouble::NotYet => Retry::Snooze(ms(5)),
        Trouble::Baffling => panic!("on purpose"),
    }
}

#[durable_task(max_attempts = 2, backoff = "9000s", on_error = judge)]
async fn troubled(trouble: Trouble, #[state] probe: Probe) -> Result<(), Trouble> {
    if probe.note_start(trouble as u64) < 5 { Err(trouble) } else { Ok(()) }
}

fn wait_left(due_at: SystemTime) -> Duration {
    due_at.duration_since(SystemTime::now()).unwrap()
}

on_each_store!(on_error_chooses_what_happens_and_may_panic);
async fn on_error_chooses_what_happens_and_may_panic(backend: Backend) {
    let tasks = backend.start().await;
    let submit = async |trouble| tasks.submit(troubled(trouble)).await.unwrap().id();
    for (trouble, wait) in [(Trouble::Baffling, 9000), (Trouble::RateLimited, 500)] {
        let waiting = until_attempts(&tasks, submit(trouble).await, 1).await;
        assert_eq!(
            (waiting.status, waiting.last_error),
            (Status::Pending, Some(trouble.to_string()))
        );
        assert!((secs(wait - 100)..secs(wait + 1)).contains(&wait_left(waiting.due_at)));
    }
    assert_eq!(
        until_status(&tasks, submit(Trouble::Permanent).await, Status::Failed).await.attempts,
        1
    );
    // Four snoozes would be more than its two attempts.
    assert_eq!(
        until_status(&tasks, submit(Trouble::NotYet).await, Status::Success).await.attempts,
        1
    );
}

#[durable_task(max_attempts = 5000)]
async fn never_works() -> anyhow::Result<()> {
    ensure!(false, "no");
    Ok(())
}

on_each_store!(the_backoff_is_capped_at_attempt_64_and_2000);
async fn the_backoff_is_capped_at_attempt_64_and_2000(backend: Backend) {
    let (raw, tasks) = (backend.raw().await, backend.start().await);
    for failures in [63, 1999] {
        let state = State { failures, ..State::default() };
        let id = raw.insert(Insert { state, ..pending("never_works", "{}") }).await;
        let waiting = until_attempts(&tasks, id, failures + 1).await;
        assert!((secs(5 * 3600)..secs(6 * 3600 + 1)).contains(&wait_left(waiting.due_at)));
    }
}
