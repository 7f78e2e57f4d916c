//! `on_failed`.

use std::sync::Mutex;

use durable_tasks::store::{Insert, State};
use durable_tasks::{Durability, Runtime, Status, TaskFilter, durable_task};
use support::backend::leased;
use support::{Backend, assert_mentions, ms, on_each_store, on_sqlite, secs, until};

use crate::tasks::{Act, charge};
use crate::{Site, workers};

fn refunds(site: &Site) -> Vec<String> {
    site.runs().into_iter().map(|run| run.0).filter(|key| key.starts_with("refund")).collect()
}

on_each_store!(it_is_called_once_for_each_kind_of_failure_and_survives_a_kill);
async fn it_is_called_once_for_each_kind_of_failure_and_survives_a_kill(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(1, &workers(8)).await;
    let acts = [
        ("error", Act::Fail),
        ("panic", Act::Panic),
        ("timeout", Act::Gate),
        ("fine", Act::FailFirst(2)),
    ];
    site.submit_all(acts.into_iter().zip(0..).map(|((key, act), n)| charge(key.into(), n, act)))
        .await;
    let cancelled =
        site.tasks.submit(charge("cancelled".into(), 4, Act::Fail)).delay(secs(600)).await;
    site.tasks.cancel(cancelled.unwrap().id()).await.unwrap();
    (1000..1002).for_each(|n| site.stage.open_gate(n));
    until("three refunds have begun", async || refunds(&site).len() == 3).await;
    let raw = site.backend.raw().await;
    raw.until_count(Status::Success, 6).await;

    site.replace_the_busy_one(&mut nodes, &workers(8)).await;
    site.stage.open_gate(1002);
    raw.until_count(Status::Success, 7).await;
    let mut refunds = refunds(&site);
    refunds.sort();
    let timeout = "refund timeout: timed out after 1s";
    assert_eq!(
        refunds,
        ["refund error: declined", "refund panic: panicked: as it was told to", timeout, timeout]
    );
    assert_eq!(raw.count(Status::Pending).await, 0);
}

on_each_store!(it_is_called_for_a_task_that_keeps_killing_its_process);
async fn it_is_called_for_a_task_that_keeps_killing_its_process(backend: Backend) {
    let site = Site::new(backend).await;
    site.stage.open_gate(1007);
    let raw = site.backend.raw().await;
    let through_three = leased("charge", r#"{"key":"crash","n":7,"act":"Abort"}"#, ms(1));
    let state = State { crashes: 3, ..through_three.state.clone() };
    let id = raw.insert(Insert { state, key: Some("crash".into()), ..through_three }).await;
    let _nodes = [(); 2]
        .map(|()| site.fleet.spawn(std::process::Command::new(site.fleet.program()), &workers(2)));
    raw.until_status(id, Status::Failed).await;
    until("it is refunded", async || !refunds(&site).is_empty()).await;
    assert_mentions(&refunds(&site)[0], &["refund crash: its process crashed 5 times"]);
}

static HEARD: Mutex<Vec<String>> = Mutex::new(Vec::new());

#[durable_task(max_attempts = 1, on_failed = with_an_async_fn)]
async fn first(text: String) -> Result<(), &'static str> {
    drop(text);
    Err("one")
}

async fn with_an_async_fn(task: FirstTask, error: String) -> Result<(), &'static str> {
    let mut heard = HEARD.lock().unwrap();
    heard.push(format!("{} {error}", task.text.len()));
    if heard.len() < 2 { Err("try again") } else { Ok(()) }
}

#[durable_task(max_attempts = 1, on_failed = with_a_plain_fn)]
fn second(n: u32) {
    panic!("{n}");
}

fn with_a_plain_fn(task: SecondTask, error: String) {
    HEARD.lock().unwrap().push(format!("{} {error}", task.n));
}

#[tokio::test]
async fn it_may_be_an_async_or_a_plain_function_and_is_retried() {
    let tasks = Runtime::test();
    tasks.submit(first("x".repeat(20_000))).await.unwrap();
    assert_eq!(tasks.drain().await.errors, ["first: one", "first:on_failed: try again"]);
    tasks.advance(secs(1));
    tasks.drain().await;
    tasks.submit(second(2)).await.unwrap();
    tasks.drain().await;
    assert_eq!(*HEARD.lock().unwrap(), ["20000 one", "20000 one", "2 panicked: 2"]);
}

#[durable_task(max_attempts = 1, on_failed = ignore)]
async fn third() -> Result<(), &'static str> {
    Err("no")
}

async fn ignore(_: ThirdTask, _: String) {}

on_sqlite!(it_is_stored_for_a_task_that_only_ever_was_in_memory);
async fn it_is_stored_for_a_task_that_only_ever_was_in_memory(backend: Backend) {
    let site = Site::new(backend).await;
    let tasks = site.builder().durability(Durability::OnOverflow).start().await.unwrap();
    tasks.submit(third()).await.unwrap().result().await.unwrap_err();
    tasks.idle().await;
    let calls = tasks.list(TaskFilter::new().name("third:on_failed")).await.unwrap().tasks;
    assert_eq!(Vec::from_iter(calls.iter().map(|it| it.status)), [Status::Success]);
}
