//! A server is down, frozen, restarted, full, or loses a reply.

use std::time::Instant;

use durable_tasks::{Decision, Placement, Runtime, Status, SubmitErrorKind, durable_task};
use support::probe::{DoubleTask, double, gated};
use support::proxy::Proxy;
use support::server::Server;
use support::{Backend, Probe, assert_mentions, ms, on_each_server, on_redis, secs, until};

use crate::LEASE;

/// The default deadline of 2 s, and slack for a loaded machine.
const PROMPTLY: std::time::Duration = secs(4);

on_each_server!(start_fails_promptly_on_a_server_that_is_down_or_frozen);
async fn start_fails_promptly_on_a_server_that_is_down_or_frozen(mut server: Server) {
    let backend = server.backend();
    let refusal = async || {
        tokio::time::timeout(PROMPTLY, backend.builder().start()).await.unwrap().unwrap_err()
    };
    server.freeze();
    assert_mentions(refusal().await, &[&server.address(), "answer within 2s"]);
    server.kill();
    assert_mentions(
        refusal().await,
        &[&server.address(), "refused", "check that the server is up"],
    );
}

on_each_server!(a_freeze_hands_tasks_back_and_then_work_resumes_with_no_rerun);
async fn a_freeze_hands_tasks_back_and_then_work_resumes_with_no_rerun(server: Server) {
    let backend = server.backend();
    let start = async || backend.builder().lease(LEASE).start().await.unwrap();
    let (tasks, _other) = (start().await, start().await);
    // One ends during the outage, and one runs right through it.
    let held = tasks.submit_all([gated(1), gated(2)]).await;
    tokio::time::sleep(LEASE * 2).await;

    server.freeze();
    backend.probe.open_gate_below(2);
    let mut handed_back = Vec::new();
    for n in [3, 4] {
        let error =
            tokio::time::timeout(PROMPTLY, tasks.submit(double(n))).await.unwrap().unwrap_err();
        assert_eq!(error.kind(), SubmitErrorKind::StoreUnavailable);
        handed_back.push(error);
    }
    assert!(tokio::time::timeout(PROMPTLY, tasks.stats()).await.unwrap().is_err());
    server.thaw();

    for error in handed_back {
        let id = error.id();
        tasks.submit(error.into_task()).id(id).await.unwrap().result().await.unwrap();
    }
    tokio::time::sleep(LEASE * 2).await;
    backend.probe.open_gate();
    for (n, handle) in (1..).zip(held) {
        assert_eq!(handle.unwrap().result().await, Ok(n));
    }
    assert_eq!(backend.probe.sorted_starts(), [1, 2, 3, 4]);
}

on_each_server!(no_caller_hangs_on_a_dead_server_however_many_there_are);
async fn no_caller_hangs_on_a_dead_server_however_many_there_are(server: Server) {
    let backend = server.backend();
    let tasks = backend.start().await;
    let waiting =
        backend.builder().workers(1).on_rejected(|_| Decision::Wait).start().await.unwrap();
    server.freeze();

    let started = Instant::now();
    let callers: tokio::task::JoinSet<_> = (0..30_000).map(|n| tasks.submit(double(n))).collect();
    assert!(callers.join_all().await.iter().all(Result::is_err));
    let results = tasks.submit_all((0..30_000).map(double)).await;
    assert!((0..).zip(results).all(|(n, result)| result.unwrap_err().into_task().n == n));
    let waiters: tokio::task::JoinSet<_> = (0..30).map(|n| waiting.submit(double(n))).collect();
    assert!(waiters.join_all().await.iter().all(Result::is_err));
    // Had each batch or waiter taken a deadline of its own, this would be minutes.
    assert!(started.elapsed() < secs(20), "{:?}", started.elapsed());
}

async fn through_a_proxy(server: &Server) -> (Backend, Proxy, Runtime) {
    let (backend, proxy) = (server.backend(), Proxy::to(server).await);
    let builder = backend.builder_without_store().store(proxy.url()).lease(LEASE);
    let tasks = builder.start().await.unwrap();
    // Loads the script, so that the request that is cut is one that writes.
    tasks.submit(double(0)).await.unwrap().result().await.unwrap();
    (backend, proxy, tasks)
}

on_each_server!(a_lost_reply_to_an_insert_gives_one_task_and_no_error);
async fn a_lost_reply_to_an_insert_gives_one_task_and_no_error(server: Server) {
    let (backend, proxy, tasks) = through_a_proxy(&server).await;
    for (n, marker, delay, placement) in
        [(1, "{\"n\":1}", 0, Placement::Pool), (2, "{\"n\":2}", 1, Placement::Stored)]
    {
        proxy.drop_reply_to(marker, false);
        let handle = tasks.submit(double(n)).delay(ms(delay)).await.unwrap();
        assert_eq!((handle.placement(), handle.result().await), (placement, Ok(n * 2)));
    }
    assert_eq!((proxy.replies_dropped(), backend.probe.starts()), (2, vec![0, 1, 2]));
    assert_eq!(tasks.stats().await.unwrap().success, 3);
}

on_each_server!(a_lost_reply_and_then_silence_gives_an_error_that_says_it_may_have_landed);
async fn a_lost_reply_and_then_silence_gives_an_error_that_says_it_may_have_landed(server: Server) {
    let (backend, proxy, tasks) = through_a_proxy(&server).await;
    proxy.drop_reply_to("{\"n\":1}", true);
    let in_doubt = tasks.submit(double(1)).await.unwrap_err();
    assert!(in_doubt.may_have_landed());
    assert_mentions(&in_doubt, &["may have landed", &in_doubt.id().to_string()]);
    let surely_not = tasks.submit(double(2)).await.unwrap_err();
    assert!(!surely_not.may_have_landed());

    proxy.restore();
    assert_eq!(tasks.result::<DoubleTask>(in_doubt.id()).await, Ok(2));
    assert_eq!(tasks.get(in_doubt.id()).await.unwrap().unwrap().crashes, 0);
    assert_eq!(tasks.get(surely_not.id()).await.unwrap(), None);
    assert_eq!(backend.probe.starts(), [0, 1]);
}

on_each_server!(a_lost_reply_to_a_runs_end_reruns_nothing);
async fn a_lost_reply_to_a_runs_end_reruns_nothing(server: Server) {
    let (backend, proxy, tasks) = through_a_proxy(&server).await;
    // The marker is the output, which only that write holds.
    proxy.drop_reply_to("8888888888", false);
    let handle = tasks.submit(double(4_444_444_444)).await.unwrap();
    // Once the store is closed, only the node itself can have given the handle its result.
    tasks.idle().await;
    tasks.shutdown().await.unwrap();
    assert_eq!(handle.result().await, Ok(8_888_888_888));
    assert_eq!((proxy.replies_dropped(), backend.probe.starts().len()), (1, 2));
}

on_each_server!(a_kill_or_a_flush_of_scripts_in_mid_stream_loses_and_reruns_nothing);
async fn a_kill_or_a_flush_of_scripts_in_mid_stream_loses_and_reruns_nothing(mut server: Server) {
    let backend = server.backend();
    let tasks = backend.builder().lease(secs(3)).store_timeout(secs(20)).start().await.unwrap();
    let stream = |first: u64| {
        let tasks = tasks.clone();
        async move {
            for n in (first..4000).step_by(4) {
                tasks.submit(double(n)).delay(ms(n % 3)).await.unwrap();
            }
        }
    };
    let streams: tokio::task::JoinSet<_> = (0..4).map(stream).collect();
    for step in 1..=8 {
        backend.probe.until_started(step * 300).await;
        if step % 4 == 0 {
            server.restart().await;
        } else if backend.is_redis() {
            server.command(&["SCRIPT", "FLUSH"]);
        }
    }
    streams.join_all().await;
    backend.raw().await.until_count(Status::Success, 4000).await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..4000));
}

on_redis!(a_pause_longer_than_the_clients_own_timeout_fails_nobody);
async fn a_pause_longer_than_the_clients_own_timeout_fails_nobody() {
    let server = Server::redis(&[]).await;
    let tasks = server.backend().start().await;
    server.command(&["CLIENT", "PAUSE", "1000"]);
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
}

#[durable_task]
async fn bulky(n: u64, _bulk: String, #[state] probe: Probe) {
    probe.note_start(n);
}

on_redis!(at_maxmemory_inserts_are_refused_whole_and_the_backlog_drains);
async fn at_maxmemory_inserts_are_refused_whole_and_the_backlog_drains() {
    let server = Server::redis(&["--maxmemory", "6mb", "--maxmemory-policy", "noeviction"]).await;
    let backend = server.backend();
    let web = backend.start_submit_only().await;
    let task = |n| bulky(n, support::noise(20_000));
    let mut accepted = 0;
    let refused = loop {
        assert!(accepted < 1000, "the server never filled up");
        match web.submit(task(accepted)).await {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert_eq!((refused.kind(), refused.may_have_landed()), (SubmitErrorKind::StoreFull, false));
    assert_mentions(&refused, &["maxmemory"]);
    assert_eq!(web.stats().await.unwrap().pending, accepted);

    // Well past the limit, so that nothing but pruning brings it back under.
    server.command(&["CONFIG", "SET", "maxmemory", "4mb"]);
    let worker = backend.start().await;
    worker.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..accepted));
    assert_eq!(worker.stats().await.unwrap().success, accepted);

    // The records of finished work give way to new work, although only another node was refused.
    until("there is room again", async || web.submit(task(0)).await.is_ok()).await;
}
