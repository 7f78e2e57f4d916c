//! When alerts are raised, and how many.

use durable_tasks::store::{Insert, When};
use durable_tasks::{Alert, AlertKind, Status, durable_task};
use support::backend::pending;
use support::probe::double;
use support::server::Server;
use support::{Backend, assert_mentions, ms, on_redis, on_sqlite, secs};

use crate::{Inbox, TIMEOUT};

#[durable_task(max_attempts = 1)]
pub async fn declined(#[key] card: String) -> Result<(), String> {
    Err(format!("{card} was declined"))
}

on_sqlite!(ten_thousand_failures_are_a_few_alerts_that_count_them_all);
async fn ten_thousand_failures_are_a_few_alerts_that_count_them_all(backend: Backend) {
    let inboxes = [Inbox::default(), Inbox::default()];
    let builder = backend.builder().on_alert(inboxes[0].sink()).on_alert(inboxes[1].sink());
    let tasks = builder.start().await.unwrap();
    tasks.submit_all((0..10_000).map(|_| declined("SECRET".into()))).await;
    tasks.idle().await;
    inboxes[0].until(AlertKind::TasksFailed, 1).await;
    tasks.shutdown().await.unwrap();
    for alerts in inboxes.map(|inbox| inbox.of(AlertKind::TasksFailed)) {
        assert_eq!(alerts.iter().map(|alert| alert.count).sum::<u64>(), 10_000);
        assert!(alerts.len() < 10 && !format!("{alerts:?}").contains("SECRET"), "{alerts:?}");
        assert_mentions(&alerts[0], &["[default]", "\"declined\" task", "failed for good"]);
    }
}

on_sqlite!(a_sink_that_blocks_or_panics_delays_no_task_and_no_other_sink);
async fn a_sink_that_blocks_or_panics_delays_no_task_and_no_other_sink(backend: Backend) {
    let (inbox, probe) = (Inbox::default(), backend.probe.clone());
    let builder = backend.builder().on_alert(move |_: &Alert| probe.block_at_gate(0));
    let builder = builder.on_alert(|_: &Alert| panic!("a sink's own panic"));
    let tasks = builder.on_alert(inbox.sink()).start().await.unwrap();
    for round in 1..=2 {
        tasks.submit(declined(String::new())).await.unwrap();
        inbox.until(AlertKind::TasksFailed, round).await;
        assert_eq!(tasks.submit(double(1)).delay(ms(1)).await.unwrap().result().await, Ok(2));
    }
    tokio::time::timeout(secs(20), tasks.shutdown()).await.unwrap().unwrap();
    backend.probe.open_gate();
}

on_redis!(an_idle_node_alerts_once_when_a_store_goes_down_and_once_when_it_is_back);
async fn an_idle_node_alerts_once_when_a_store_goes_down_and_once_when_it_is_back() {
    let mut server = Server::redis(&["--requirepass", "hunter2"]).await;
    let (backend, inbox) =
        (Backend::at(&server.url().replace("//", "//:hunter2@")), Inbox::default());
    let builder = backend.builder().store_timeout(TIMEOUT).submit_only().on_alert(inbox.sink());
    let tasks = builder.start().await.unwrap();
    server.kill();
    inbox.until(AlertKind::StoreDown, 1).await;
    tasks.submit_all((0..3).map(double)).await;
    server.restart().await;

    let alerts = inbox.until(AlertKind::StoreDown, 2).await;
    let said = |what| format!("[{}] {}/0 is {what}", backend.namespace, server.url());
    assert!(alerts[0].to_string().starts_with(&said("down")) && !alerts[0].resolved, "{alerts:?}");
    assert!(alerts[1].to_string() == said("back") && alerts[1].resolved, "{alerts:?}");
    tasks.shutdown().await.unwrap();
    let refused = inbox.of(AlertKind::TasksRefused).iter().map(|alert| alert.count).sum::<u64>();
    assert_eq!((refused, inbox.of(AlertKind::StoreDown).len()), (3, 2));
}

on_sqlite!(a_shutdown_that_cant_complete_sends_the_counts_before_it_says_so);
async fn a_shutdown_that_cant_complete_sends_the_counts_before_it_says_so(backend: Backend) {
    let (switch, inbox) = (crate::Switch::default(), Inbox::default());
    let builder = backend.builder_without_store().custom_store(switch.on(&backend));
    let tasks = builder.shutdown_timeout(ms(50)).on_alert(inbox.sink()).start().await.unwrap();
    tasks.submit(support::probe::gated(0)).await.unwrap();
    switch.turn_off();
    // By the last of these, the pause between alerts outlasts the shutdown.
    for told in 1..=4 {
        tasks.submit(double(0)).await.unwrap_err();
        inbox.until(AlertKind::TasksRefused, told).await;
    }
    tasks.submit(double(0)).await.unwrap_err();
    tasks.shutdown().await.unwrap_err();
    assert_eq!(inbox.of(AlertKind::TasksRefused).len(), 5);
}

on_sqlite!(a_backlog_is_late_by_its_oldest_due_task_until_it_has_caught_up);
async fn a_backlog_is_late_by_its_oldest_due_task_until_it_has_caught_up(backend: Backend) {
    let (raw, inbox) = (backend.raw().await, Inbox::default());
    let builder = backend.builder().submit_only().alert_if_late(secs(1)).on_alert(inbox.sink());
    let web = builder.start().await.unwrap();
    raw.insert(Insert { due: When::After(secs(600)), ..pending("not_due", "{}") }).await;
    tokio::time::sleep(secs(2)).await;
    assert_eq!(inbox.of(AlertKind::BacklogLate), []);

    web.submit(double(1)).await.unwrap();
    let late = inbox.until(AlertKind::BacklogLate, 1).await.remove(0);
    assert!(late.task.as_deref() == Some("double") && late.waited > Some(secs(1)), "{late:?}");
    let _worker = backend.start().await;
    assert!(inbox.until(AlertKind::BacklogLate, 2).await[1].resolved);
    assert_eq!(raw.count(Status::Pending).await, 1);
}
