//! Liveness, readiness, and what nodes report of themselves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::store::Write;
use support::fleet::{Fleet, NodeSettings};
use support::probe::{double, gated};
use support::server::Server;
use support::switch::Switch;
use support::tap::Tap;
use support::{Backend, ms, on_each_server, on_each_store, on_redis, on_sqlite, secs, until};

use crate::admin;

on_each_server!(an_outage_fails_the_readiness_of_an_idle_node_but_never_its_liveness);
async fn an_outage_fails_the_readiness_of_an_idle_node_but_never_its_liveness(server: Server) {
    let backend = server.backend();
    let builder = || backend.builder().lease(secs(1));
    let nodes = [builder().start().await.unwrap(), builder().submit_only().start().await.unwrap()];
    let all_are = |ready| {
        assert!(nodes.iter().all(|node| node.health().live));
        nodes.iter().all(|node| node.health().ready == ready)
    };
    assert!(all_are(true));
    server.freeze();
    // Longer than the services may stand still.
    let until_then = std::time::Instant::now() + secs(6);
    until("neither is ready", async || all_are(false) && until_then.elapsed() > ms(0)).await;
    assert!(nodes[1].health().tiers[0].error.is_some());
    server.thaw();
    until("both are ready", async || all_are(true)).await;
}

on_sqlite!(a_fallback_keeps_a_node_ready_and_a_shutdown_ends_that_first);
async fn a_fallback_keeps_a_node_ready_and_a_shutdown_ends_that_first(backend: Backend) {
    let (switch, fallback) = (Switch::default(), backend.in_file("fallback.db"));
    let builder =
        backend.builder_without_store().custom_store(switch.on(&backend)).store(&fallback.url);
    let tasks = builder.start().await.unwrap();
    switch.turn_off();
    until("the first is down", async || !tasks.health().tiers[0].up).await;
    assert!(tasks.health().ready);

    tasks.submit(gated(1)).await.unwrap();
    backend.probe.until_started(1).await;
    let stopping = tokio::spawn({
        let tasks = tasks.clone();
        async move { tasks.shutdown().await }
    });
    until("it isn't ready", async || !tasks.health().ready).await;
    assert!(tasks.health().live);
    backend.probe.open_gate();
    stopping.await.unwrap().unwrap();
    assert!(!tasks.health().live);
}

on_redis!(a_full_store_fails_readiness_until_it_takes_a_task);
async fn a_full_store_fails_readiness_until_it_takes_a_task() {
    let server = Server::redis(&[]).await;
    let tasks = server.backend().start_submit_only().await;
    server.command(&["CONFIG", "SET", "maxmemory", "1"]);
    until("it knows without a submit", async || !tasks.health().ready).await;
    tasks.submit(double(1)).await.unwrap_err();
    let health = tasks.health();
    assert!(
        health.live && !health.ready && health.tiers[0].up && health.tiers[0].full,
        "{health:?}"
    );
    server.command(&["CONFIG", "SET", "maxmemory", "0"]);
    tasks.submit(double(1)).await.unwrap();
    assert!(tasks.health().ready);
}

on_sqlite!(stalled_services_fail_liveness);
async fn stalled_services_fail_liveness(backend: Backend) {
    let blocks = Arc::new(AtomicBool::new(false));
    let (flag, probe) = (Arc::clone(&blocks), backend.probe.clone());
    let store = Tap::new(&backend.url, move |_: Arc<[Write]>| {
        if flag.load(Ordering::SeqCst) {
            probe.block_at_gate(0);
        }
        std::future::ready(Ok(()))
    });
    let tasks =
        backend.builder_without_store().custom_store(store).lease(secs(1)).start().await.unwrap();
    blocks.store(true, Ordering::SeqCst);
    until("it isn't live", async || !tasks.health().live).await;
    assert!(!tasks.health().ready);
    backend.probe.open_gate();
    until("it is well again", async || tasks.health().ready).await;
}

on_each_store!(a_node_that_stops_is_gone_and_one_that_dies_falls_silent);
async fn a_node_that_stops_is_gone_and_one_that_dies_falls_silent(backend: Backend) {
    let (admin, fleet) =
        (admin(&backend).await, Fleet::new(env!("CARGO_BIN_EXE_test-node"), &backend));
    let overview = async || admin.overview().await.unwrap();
    let doomed = fleet.start(&NodeSettings { workers: Some(3), ..NodeSettings::default() }).await;
    let submitter = backend.start_submit_only().await;
    submitter.submit(double(1)).await.unwrap().result().await.unwrap();
    until("the run is reported", async || {
        let nodes = overview().await.nodes;
        nodes.len() == 2 && nodes.iter().any(|node| node.totals.succeeded == 1)
    })
    .await;
    assert!(overview().await.is_runnable("double") && !overview().await.is_runnable("in_turn"));

    submitter.shutdown().await.unwrap();
    let pid = doomed.kill();
    until("it is silent", async || !overview().await.is_runnable("double")).await;
    let [node] = &overview().await.nodes[..] else { panic!("{:?}", overview().await) };
    assert_eq!((node.pid, node.is_live(), node.queues[0].workers), (pid, false, 3));
}

on_sqlite!(the_report_of_a_node_that_died_long_ago_is_removed);
async fn the_report_of_a_node_that_died_long_ago_is_removed(backend: Backend) {
    let raw = backend.raw().await;
    let insert = "INSERT INTO durable_tasks_nodes VALUES
        ('default', 1, datetime('now', '-11 minutes'), x'00'), ('default', 2, datetime('now', '-5 minutes'), x'00')";
    backend.sql().execute(insert, []).unwrap();
    let _tasks = backend.start().await;
    let has =
        async |id| raw.store.reports().await.unwrap().iter().any(|report| report.node.0 == id);
    until("it is gone", async || !has(1).await).await;
    assert!(has(2).await);
}
