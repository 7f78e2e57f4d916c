//! `testing::run`.

use durable_tasks::{Context, TaskId, durable_task, testing};
use support::probe::double;
use support::{Backend, Probe, on_sqlite};

#[durable_task]
async fn reports(
    n: u64,
    #[state] probe: Probe,
    #[context] context: Context,
) -> std::io::Result<(TaskId, u32)> {
    probe.note_start(n);
    context.runtime().submit(double(n)).await.map_err(std::io::Error::other)?;
    if n == 0 {
        Err(std::io::ErrorKind::NotFound.into())
    } else {
        Ok((context.id(), context.attempt()))
    }
}

#[durable_task]
fn halves(n: f64) -> Result<f64, String> {
    assert!(n > 0.0, "not positive");
    Ok(n / 2.0)
}

#[tokio::test]
async fn it_gives_the_functions_own_return_type() {
    let (probe, id) = (Probe::default(), TaskId::new());
    let returned = testing::run(reports(1)).state(probe.clone()).attempt(3).id(id).await;
    assert_eq!(returned.unwrap(), (id, 3));
    let error = testing::run(reports(0)).state(probe.clone()).await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::NotFound);
    assert_eq!(probe.starts(), [1, 0], "no follow-up ran");
    assert_eq!(testing::run(halves(3.0)).await, Ok(1.5));
}

on_sqlite!(follow_ups_go_to_a_runtime_that_is_given);
async fn follow_ups_go_to_a_runtime_that_is_given(backend: Backend) {
    let tasks = backend.start().await;
    testing::run(reports(6)).state(Probe::default()).runtime(&tasks).await.unwrap();
    tasks.idle().await;
    assert_eq!(backend.probe.starts(), [6]);
}

#[tokio::test]
#[should_panic = "needs a #[state] value of type `support::probe::Probe`"]
async fn a_missing_state_fails_the_test() {
    let _ = testing::run(reports(1)).await;
}

#[tokio::test]
#[should_panic = "the argument `n` holds a NaN"]
async fn an_argument_that_submit_would_refuse_fails_the_test() {
    let _ = testing::run(halves(f64::NAN)).await;
}

#[tokio::test]
#[should_panic = "not positive"]
async fn a_panic_on_the_blocking_thread_fails_the_test() {
    let _ = testing::run(halves(0.0)).await;
}
