//! Copies of failed tasks on a topic of their own.

use std::sync::atomic::Ordering;

use durable_tasks::store::{Bytes, Insert, State};
use durable_tasks::{Durability, Status, durable_task};
use serde_json::{Value, json};
use support::backend::leased;
use support::server::Server;
use support::tap::BrokerTap;
use support::{Backend, Probe, Topic, ms, on_each_broker, secs, until};

use crate::{chain, on_broker};

/// Works on its third attempt, which it isn't given.
#[durable_task(max_attempts = 2, backoff = "1ms")]
async fn charge(#[key] n: u64, note: String, #[state] probe: Probe) -> Result<(), &'static str> {
    drop(note);
    if probe.note_start(n) > 2 { Ok(()) } else { Err("declined") }
}

fn with_dead_letters(topic: &Topic, dead: &Topic) -> String {
    topic.with(&format!("dead_letter_topic={}", dead.name()))
}

fn json_of(body: &Bytes) -> Value {
    serde_json::from_slice(body).unwrap_or_default()
}

on_each_broker!(every_way_to_fail_is_published_once_and_stays_in_the_store);
async fn every_way_to_fail_is_published_once_and_stays_in_the_store(topic: Topic) {
    let (dead, backend) = (topic.beside().await, Backend::postgres());
    let raw = backend.raw().await;
    let crasher = leased("charge", r#"{"n":9,"note":""}"#, ms(1));
    let crasher =
        raw.insert(Insert { state: State { crashes: 5, ..crasher.state }, ..crasher }).await;
    topic.send([b"\xffnot a task"]).await;
    let builder = on_broker(&with_dead_letters(&topic, &dead), &backend).store(&backend.url);
    let tasks = builder.durability(Durability::OnOverflow).lease(secs(2)).start().await.unwrap();
    let small = tasks.submit(charge(1, "x".repeat(9000))).await.unwrap().id();
    let large = tasks.submit(charge(2, "x".repeat(5_000_000))).await.unwrap().id();

    let letters = dead.take(4).await;
    let about = |id| letters.iter().find(|it| json_of(it)["taskId"] == json!(id)).unwrap();
    let expected = json!({
        "taskClass": "charge", "taskData": {"n": 1, "note": "x".repeat(9000)}, "taskId": small,
        "taskKey": "1", "taskNamespace": backend.namespace, "taskAttempts": 2, "taskError": "declined",
    });
    assert_eq!(json_of(about(small)), expected);
    assert_eq!(json_of(about(large)).get("taskData"), None);
    assert!(json_of(about(crasher))["taskError"].as_str().unwrap().contains("crashed"));
    assert!(letters.contains(&Bytes::from_static(b"\xffnot a task")));

    tasks.shutdown().await.unwrap();
    assert_eq!((raw.count(Status::Failed).await, raw.count(Status::Pending).await), (4, 0));
    assert_eq!(dead.messages().await, 4);
}

on_each_broker!(one_that_fails_while_the_broker_takes_nothing_is_published_after_a_restart);
async fn one_that_fails_while_the_broker_takes_nothing_is_published_after_a_restart(topic: Topic) {
    let (dead, backend) = (topic.beside().await, Backend::sqlite());
    let url = with_dead_letters(&topic, &dead);
    let broker = BrokerTap::new(&url, || {});
    broker.swallows_sends.store(true, Ordering::SeqCst);
    let swallowed = broker.swallowed.clone();
    let tasks = backend.builder().custom_broker(broker).start().await.unwrap();
    let [kept, retried] = [1, 2].map(|n| tasks.submit(charge(n, String::new())));
    let (kept, retried) = (kept.await.unwrap(), retried.await.unwrap());
    assert!(kept.result().await.is_err() && retried.result().await.is_err());
    until("it has been tried", async || !swallowed.lock().unwrap().is_empty()).await;
    tasks.retry(retried.id()).await.unwrap();
    retried.result().await.unwrap();
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.pending + stats.running, stats.by_name.len()), (0, 1));
    tasks.shutdown().await.unwrap();

    let _tasks = chain(&Topic { url }, &backend).start().await.unwrap();
    assert_eq!(json_of(&dead.take(1).await[0])["taskId"], json!(kept.id()));
    let raw = backend.raw().await;
    until("no note is left", async || raw.store.counts().await.unwrap().len() == 2).await;
    assert_eq!(dead.messages().await, 1);
}

on_each_broker!(one_that_fails_while_the_store_is_full_is_published_and_delays_no_shutdown);
async fn one_that_fails_while_the_store_is_full_is_published_and_delays_no_shutdown(topic: Topic) {
    let (dead, server) = (topic.beside().await, Server::redis(&[]).await);
    let backend = server.backend();
    let builder = on_broker(&with_dead_letters(&topic, &dead), &backend).store(&backend.url);
    let tasks = builder.start().await.unwrap();
    let handle = tasks.submit(charge(1, String::new())).delay(secs(1)).await.unwrap();
    server.command(&["CONFIG", "SET", "maxmemory", "1"]);
    assert!(handle.result().await.is_err());
    assert_eq!(json_of(&dead.take(1).await[0])["taskId"], json!(handle.id()));
    tasks.shutdown().await.unwrap();
}
