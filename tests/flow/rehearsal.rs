//! `Runtime::test`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use durable_tasks::{Context, Placement, Runtime, TaskFilter, durable_task};
use support::{ms, secs};

use crate::tasks::{export, family, second};

#[derive(Clone, Default)]
struct Diary(Arc<Mutex<Vec<u64>>>);

impl Diary {
    fn take(&self) -> Vec<u64> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[durable_task(queue = "rehearsed", rate = "1/h")]
async fn note(n: u64, #[state] diary: Diary) {
    diary.0.lock().unwrap().push(n);
}

#[durable_task(queue = "rehearsed", max_attempts = 3)]
async fn flaky(#[context] context: Context) -> anyhow::Result<()> {
    context.runtime().submit(note(context.attempt().into())).await?;
    anyhow::bail!("no")
}

#[durable_task(queue = "rehearsed", unique = "1h")]
async fn hourly(#[key] n: u64) {
    let _ = n;
}

/// The state of the next task alone, so that no other test has its ticks.
#[derive(Clone)]
struct Ticks(Diary);

#[durable_task(queue = "rehearsed", cron = "0 30 9 * * ?", timezone = "Asia/Shanghai")]
async fn morning(#[state] ticks: Ticks, #[context] context: Context) {
    ticks.0.0.lock().unwrap().push(context.scheduled_at().map_or(0, second));
}

const DAY: Duration = secs(86_400);

#[tokio::test]
async fn tasks_are_held_as_typed_values_until_they_are_drained() {
    let diary = Diary::default();
    let tasks = Runtime::test().state(diary.clone());
    let under_test: Runtime = tasks.clone();
    under_test.submit_all([3, 1].map(note)).await;
    under_test.submit(note(2)).priority(1).await.unwrap();
    under_test.submit(hourly(0)).await.unwrap();
    let parent = under_test.submit(family(2, 2)).await.unwrap();
    assert_eq!(Vec::from_iter(tasks.submitted::<NoteTask>().iter().map(|it| it.n)), [3, 1, 2]);
    assert_eq!(diary.take(), [0; 0]);

    assert_eq!(tasks.drain().await.succeeded, 11);
    assert_eq!((diary.take(), parent.result().await), (vec![2, 3, 1], Ok(4)));
    assert!(tasks.submitted::<NoteTask>().is_empty());
}

#[tokio::test]
async fn delays_backoffs_and_holds_end_to_the_millisecond() {
    let diary = Diary::default();
    let tasks = Runtime::test().state(diary.clone());
    tasks.submit(note(10)).delay(DAY).await.unwrap();
    tasks.submit(note(11)).at(tasks.now() + DAY).await.unwrap();
    tasks.submit(flaky()).await.unwrap();
    assert_eq!((tasks.drain().await.retrying, diary.take()), (1, vec![1]));
    for (wait, ran) in [(secs(1), vec![2]), (secs(2), vec![3]), (DAY - secs(3), vec![10, 11])] {
        tasks.advance(wait - ms(1));
        assert_eq!(tasks.drain().await, Default::default());
        tasks.advance(ms(1));
        assert_eq!((tasks.drain().await.failed, diary.take()), (u64::from(ran == [3]), ran));
    }

    for (wait, placement) in
        [(0, Placement::Stored), (3599, Placement::Duplicate), (1, Placement::Stored)]
    {
        tasks.advance(secs(wait));
        assert_eq!(tasks.submit(hourly(1)).await.unwrap().placement(), placement);
        tasks.drain().await;
    }
}

#[tokio::test]
async fn each_tick_that_goes_by_runs_in_its_time_zone() {
    let diary = Diary::default();
    let tasks = Runtime::test().state(Ticks(diary.clone()));
    let start = second(tasks.now());
    tasks.advance(DAY * 3);
    assert_eq!(tasks.submitted::<MorningTask>().len(), 1);
    assert_eq!(tasks.drain().await.succeeded, 3);
    let half_past_one_utc = (start + 1..=start + 3 * 86_400).filter(|it| it % 86_400 == 5400);
    assert_eq!(diary.take(), Vec::from_iter(half_past_one_utc));
    assert!(tasks.now() > SystemTime::now() + DAY * 2);
}

#[tokio::test]
async fn control_works_on_held_tasks() {
    let diary = Diary::default();
    let tasks = Runtime::test().state(diary.clone());
    tasks.submit(note(1)).delay(DAY).await.unwrap();
    tasks.pause("note").await.unwrap();
    assert_eq!(tasks.run_now(TaskFilter::new()).await.unwrap(), 1);
    assert_eq!(tasks.drain().await.succeeded, 0);
    tasks.resume("note").await.unwrap();
    assert_eq!(tasks.drain().await.succeeded, 1);
}

#[tokio::test]
#[should_panic(expected = "the task `export` at")]
async fn a_task_that_is_run_without_its_state_fails_the_test() {
    let tasks = Runtime::test();
    tasks.submit(export(0)).await.unwrap();
    tasks.drain().await;
}

#[derive(Clone)]
struct Broken(Diary);

#[durable_task(queue = "rehearsed", cron = "* * * * *", backoff = "1d")]
async fn minutely(
    #[state] broken: Broken,
    #[context] context: Context,
) -> Result<(), &'static str> {
    broken.0.0.lock().unwrap().push(context.attempt().into());
    Err("no")
}

#[tokio::test]
async fn a_failed_tick_is_retried_at_the_next_at_the_latest() {
    let diary = Diary::default();
    let tasks = Runtime::test().state(Broken(diary.clone()));
    tasks.submit(minutely()).delay(DAY).await.unwrap_err();
    for _ in 0..3 {
        tasks.advance(secs(60));
        tasks.drain().await;
    }
    assert_eq!(diary.take(), [1, 2, 3]);
}
