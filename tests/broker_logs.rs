//! What the brokers' clients add to the logs, at every level.

#![cfg(unix)]

use durable_tasks::durable_task;
use support::log::{lines_with, log};
use support::{Backend, Topic, ms, on_each_broker, secs};

#[durable_task]
async fn charge(card: String) {
    drop(card);
    tokio::time::sleep(ms(20)).await;
}

on_each_broker!(a_broker_and_its_client_log_no_payload);
async fn a_broker_and_its_client_log_no_payload(topic: Topic) {
    log();
    let dead_letters = topic.beside().await;
    let backend = Backend::sqlite();
    let url = topic.with(&format!("dead_letter_topic={}", dead_letters.name()));
    let builder = backend.builder_without_store().store(url).store(&backend.url);
    let tasks = builder.workers(1).queue_capacity(0).store_timeout(secs(20)).start().await.unwrap();
    topic.send(["SECRET\u{1b}[2J"]).await;
    let cards = ["SECRET".to_owned(), "SECRET".to_owned(), "SECRET".repeat(800_000)];
    for handle in tasks.submit_all(cards.map(charge)).await {
        handle.unwrap().result().await.unwrap();
    }
    dead_letters.take(1).await;
    tasks.shutdown().await.unwrap();
    assert_eq!(lines_with(&["ERROR", "kept as a failed task", topic.name(), "valid JSON"]), 1);
    assert!(lines_with(&["WARN", &topic.url, "loses tasks"]) > 0, "{}", log());
    // The second is how `Debug` shows those bytes.
    for forbidden in ["SECRET", "83, 69, 67, 82, 69, 84", "\u{1b}"] {
        assert!(!log().contains(forbidden), "{forbidden:?} in\n{}", log());
    }
}
