//! What the logs tell an operator, and what they never do. This has a program to itself, because
//! the runtime's thread logs to the global subscriber.

#![cfg(unix)]

use durable_tasks::{Status, durable_task};
use serde_json::json;
use support::backend::{leased, pending};
use support::log::{lines_with, log};
use support::server::Server;
use support::tap::{Tap, refuse_inserts};
use support::web::Web;
use support::{Backend, assert_mentions, ms, on_redis, on_sqlite, until};

#[durable_task(max_attempts = 2, backoff = "1ms")]
async fn charge(#[key] order: String, card: String, works: bool) -> Result<String, &'static str> {
    drop(order);
    tokio::time::sleep(ms(20)).await;
    if works { Ok(card) } else { Err("declined\nERROR forged") }
}

on_sqlite!(a_tasks_life_is_logged_by_id_and_key_without_its_payload);
async fn a_tasks_life_is_logged_by_id_and_key_without_its_payload(backend: Backend) {
    log();
    let raw = backend.raw().await;
    raw.insert_all([pending("nobody_knows", "{}"), pending("nobody_knows", "{}")]).await;
    raw.insert(leased("charge", r#"{"order":"A","card":"SECRET","works":"SECRET"}"#, ms(1))).await;
    let builder = backend.builder().workers(1).queue_capacity(0).lease(ms(500));
    let tasks = builder.start().await.unwrap();
    let calls = [("ORDER_1", true), ("ORDER_2\u{1b}[2J", false)];
    let handles = tasks
        .submit_all(calls.map(|(order, works)| charge(order.into(), "SECRET".into(), works)))
        .await;
    raw.until_count(Status::Failed, 2).await;
    let [good, bad] = [0, 1].map(|it| handles[it].as_ref().unwrap().id());
    let shown = format!("{:?} {handles:?} {tasks:?}", tasks.get(good).await.unwrap());
    tasks.shutdown().await.unwrap();

    let [good, bad] = [good, bad].map(|id| id.to_string());
    for parts in [
        &["INFO", "runtime started", &backend.url][..],
        &["task accepted", &good, "ORDER_1", "Pool"],
        &["task succeeded", &good],
        &["INFO", "overflowing"],
        &["task rejected by the pool", &bad, "Persist"],
        &["WARN", "will be retried", &bad, "attempt=1", "declined"],
        &["ERROR", "failed for good", &bad, "ORDER_2", "attempt=2"],
        &["ERROR", "failed for good", "the argument `works`"],
        &["WARN", "took back tasks"],
        &["WARN", "nobody_knows", "use that_crate as _;"],
    ] {
        assert_eq!(lines_with(parts), 1, "{parts:?} in\n{}", log());
    }
    assert_mentions(log(), &["replaying stored tasks", "shutting down", "shut down"]);
    for forbidden in ["SECRET", "\u{1b}", "\nERROR forged"] {
        assert!(!(log() + &shown).contains(forbidden), "{forbidden:?} in\n{}", log());
    }
}

on_redis!(an_outage_is_logged_once_each_way_without_the_password);
async fn an_outage_is_logged_once_each_way_without_the_password() {
    log();
    let mut server = Server::redis(&["--requirepass", "hunter2"]).await;
    let store = format!("{}/0", server.url());
    let backend = Backend::at(&server.url().replace("//", "//:hunter2@"));
    let tasks = backend.builder().submit_only().start().await.unwrap();
    server.kill();
    let error = tasks.submit(charge("A".into(), "SECRET".into(), true)).await.unwrap_err();
    server.restart().await;
    tasks.submit(charge("B".into(), "SECRET".into(), true)).await.unwrap();
    until("the return is logged", async || lines_with(&[&store, "writes work again"]) == 1).await;

    for parts in [
        &["WARN", &store, "AOF is off"][..],
        &["WARN", &store, "writes are failing"],
        &["ERROR", &store, "task handed back", &error.id().to_string()],
    ] {
        assert_eq!(lines_with(parts), 1, "{parts:?} in\n{}", log());
    }
    let all = format!("{} {error} {error:?} {tasks:?}", log());
    assert!(!all.contains("hunter2") && !all.contains("SECRET"), "{all}");
}

on_sqlite!(a_store_that_takes_all_but_new_tasks_is_logged_once_as_full);
async fn a_store_that_takes_all_but_new_tasks_is_logged_once_as_full(backend: Backend) {
    log();
    let store = Tap::new(&backend.url, refuse_inserts);
    let builder = backend.builder_without_store().custom_store(store);
    let tasks = builder.submit_only().start().await.unwrap();
    for _ in 0..3 {
        tasks.submit(charge("A".into(), "SECRET".into(), true)).await.unwrap_err();
        // A write that fits.
        tasks.admin().pause("another_task").await.unwrap();
    }
    for (words, lines) in [("is full; new tasks go", 1), ("are failing", 0), ("work again", 0)] {
        assert_eq!(lines_with(&[&backend.url, words]), lines, "{words:?} in\n{}", log());
    }
}

on_sqlite!(a_sink_that_fails_is_logged_once_without_its_key);
async fn a_sink_that_fails_is_logged_once_without_its_key(backend: Backend) {
    use durable_tasks::alert::{WeCom, Webhook};

    log();
    let robot =
        Web::start(|_, _| Some((200, json!({"errcode": 93000, "errmsg": "ROBOT_KEY"})))).await;
    let closed = format!("127.0.0.1:{}", support::server::free_port());
    let hook =
        Webhook::new(format!("http://me:HOOK_KEY@{closed}/HOOK_KEY")).header("X", "HOOK_KEY");
    let builder =
        backend.builder().on_alert(WeCom::new(format!("{}/send?key=ROBOT_KEY", robot.url)));
    let builder = builder.on_alert(hook).alert_if_late(ms(1));
    backend.raw().await.insert(pending("waits_for_a_node", "{}")).await;
    let _tasks = builder.submit_only().start().await.unwrap();
    robot.until_requests(2).await;
    for parts in [["WARN", &robot.url, "errcode 93000"], ["WARN", &closed, "refused"]] {
        assert_eq!(lines_with(&[&parts[..], &["can't be delivered"]].concat()), 1, "{}", log());
    }
    assert!(!log().contains("_KEY"), "{}", log());
}
