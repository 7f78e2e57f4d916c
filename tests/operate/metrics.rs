//! What reaches a recorder.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use durable_tasks::store::{Insert, Timestamp, When};
use durable_tasks::{Context, Runtime, TaskFilter, durable_task};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use support::backend::pending;
use support::probe::gated;
use support::switch::Switch;
use support::{Backend, ms, on_each_store, on_sqlite, secs, until};

use crate::failed_charge;

static METRICS: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

#[durable_task(backoff = "1ms", aliases = ["stumbled"])]
async fn stumbles(#[context] context: Context) -> Result<()> {
    ensure!(context.attempt() > 2, "not yet");
    Ok(())
}

/// The tests share the recorder, so each needs a namespace of its own.
fn recorded(backend: Backend) -> Backend {
    LazyLock::force(&METRICS);
    Backend { namespace: durable_tasks::TaskId::new().to_string(), ..backend }
}

fn lines(backend: &Backend) -> Vec<String> {
    let own = format!("tasks_namespace=\"{}\",", backend.namespace);
    let all = METRICS.render();
    all.lines().filter(|line| line.contains(&own)).map(|line| line.replace(&own, "")).collect()
}

fn value(backend: &Backend, series: &str) -> Option<f64> {
    let start = format!("durable_tasks_{series}");
    lines(backend).iter().find(|line| line.starts_with(&start))?.rsplit(' ').next()?.parse().ok()
}

async fn until_values(backend: &Backend, expected: &[(&str, u32)]) {
    for &(series, wanted) in expected {
        let what = format!("{series} is {wanted}");
        until(&what, async || value(backend, series) == Some(wanted.into())).await;
    }
}

on_each_store!(each_event_is_counted_once);
async fn each_event_is_counted_once(backend: Backend) {
    let backend = recorded(backend);
    let tasks = backend.builder().workers(1).queue_capacity(1).start().await.unwrap();
    assert_eq!(value(&backend, r#"failed_total{task="charge"}"#), Some(0.0));
    let first = tasks.submit(gated(0)).await.unwrap().id();
    for n in 1..5 {
        tasks.submit(gated(n)).await.unwrap();
    }
    tasks.submit(gated(0)).id(first).delay(secs(1)).await.unwrap();
    until_values(
        &backend,
        &[
            (r#"submitted_total{task="gated"}"#, 5),
            (r#"rejected_total{task="gated"}"#, 3),
            (r#"pool_workers{queue="default"}"#, 1),
            (r#"pool_busy{queue="default"}"#, 1),
            (r#"pool_waiting{queue="default"}"#, 1),
            (r#"backlog{task="gated"}"#, 3),
            (r#"stored{task="gated",status="running"}"#, 2),
            ("tier_up", 1),
        ],
    )
    .await;
    let age = || value(&backend, r#"oldest_due_age_seconds{task="gated"}"#).unwrap();
    until("the first has waited", async || age() > 0.0).await;
    let waited = age();
    backend.probe.open_gate();
    tasks.idle().await;
    assert!(value(&backend, r#"wait_seconds_sum{task="gated"}"#) > Some(waited));

    failed_charge(&tasks, "hunter2", "hunter2").await;
    backend.raw().await.insert(pending("stumbled", "{}")).await;
    until_values(
        &backend,
        &[
            (r#"replayed_total{task="gated"}"#, 3),
            (r#"succeeded_total{task="gated"}"#, 5),
            (r#"run_seconds_count{task="gated"}"#, 5),
            (r#"wait_seconds_count{task="gated"}"#, 5),
            (r#"failed_total{task="charge"}"#, 1),
            (r#"succeeded_total{task="stumbles"}"#, 1),
            (r#"retried_total{task="stumbles"}"#, 2),
            (r#"retried_total{task="charge"}"#, 0),
            (r#"backlog{task="gated"}"#, 0),
            (r#"oldest_due_age_seconds{task="gated"}"#, 0),
        ],
    )
    .await;
    assert!(value(&backend, "commit_seconds_count") > Some(5.0));
    assert!(!lines(&backend).concat().contains("hunter2"));
}

on_sqlite!(unknown_names_are_shown_up_to_a_limit_and_go_back_to_zero);
async fn unknown_names_are_shown_up_to_a_limit_and_go_back_to_zero(backend: Backend) {
    let backend = recorded(backend);
    let due = When::At(Timestamp::not_before(std::time::SystemTime::now() - secs(3600)));
    let named = |n| Insert { name: format!("unknown.{n:03}").into(), due, ..pending("", "{}") };
    backend.raw().await.insert_all((0..130).map(named)).await;
    let tasks: Runtime = backend.start().await;
    tasks.pause("unknown.001").await.unwrap();
    until_values(
        &backend,
        &[
            (r#"backlog{task="unknown.000"}"#, 1),
            (r#"backlog{task="(other)"}"#, 30),
            (r#"runnable{task="unknown.000"}"#, 0),
            (r#"runnable{task="gated"}"#, 1),
            (r#"paused{task="unknown.001"}"#, 1),
        ],
    )
    .await;
    assert!(value(&backend, r#"oldest_due_age_seconds{task="unknown.000"}"#) >= Some(3599.0));
    assert_eq!(
        lines(&backend).iter().filter(|it| it.contains("backlog{task=\"unknown")).count(),
        100
    );

    tasks.delete(TaskFilter::new()).await.unwrap();
    until_values(
        &backend,
        &[(r#"backlog{task="unknown.000"}"#, 0), (r#"backlog{task="(other)"}"#, 0)],
    )
    .await;
}

on_sqlite!(an_outage_shows_and_leaves_the_backlog_standing);
async fn an_outage_shows_and_leaves_the_backlog_standing(backend: Backend) {
    let (backend, switch) = (recorded(backend), Switch::default());
    let builder = backend.builder_without_store().custom_store(switch.on(&backend)).submit_only();
    let tasks = builder.store_timeout(ms(500)).start().await.unwrap();
    backend.raw().await.insert(pending("gated", "{}")).await;
    until_values(&backend, &[(r#"backlog{task="gated"}"#, 1)]).await;
    switch.turn_off();
    assert!(tasks.submit_all((0..5000).map(gated)).await.iter().all(Result::is_err));
    until_values(&backend, &[("tier_up", 0), (r#"refused_total{task="gated"}"#, 5000)]).await;
    tokio::time::sleep(secs(3)).await;
    assert_eq!(value(&backend, r#"backlog{task="gated"}"#), Some(1.0));
    assert_eq!(value(&backend, r#"submitted_total{task="gated"}"#), Some(0.0));
}
