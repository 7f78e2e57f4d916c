//! The store is healthy, but the way to it carries only a megabyte a second.

use durable_tasks::{Builder, Status, durable_task};
use support::probe::double;
use support::proxy::Proxy;
use support::server::Server;
use support::{Backend, Probe, on_redis, secs};

#[durable_task(max_attempts = 1)]
async fn inflate(
    n: u64,
    _input: String,
    bytes: usize,
    #[state] probe: Probe,
) -> anyhow::Result<String> {
    probe.note_start(n);
    Ok("x".repeat(bytes))
}

async fn far_away(server: &Server, backend: &Backend) -> Builder {
    let proxy = Proxy::to(server).await;
    proxy.limit_speed(1_000_000);
    backend.builder_without_store().store(proxy.url())
}

on_redis!(a_backlog_is_claimed_and_its_results_read_in_calls_that_fit_the_deadline);
async fn a_backlog_is_claimed_and_its_results_read_in_calls_that_fit_the_deadline() {
    let server = Server::redis(&[]).await;
    let backend = server.backend();
    let tasks = (0..40).map(|n| inflate(n, support::noise(140_000), 100_000));
    let stored = backend.start_submit_only().await.submit_all(tasks).await;
    // With this lease, a task whose claim timed out would outlast the test.
    far_away(&server, &backend).await.lease(secs(600)).start().await.unwrap().idle().await;

    let reader = far_away(&server, &backend).await.submit_only().start().await.unwrap();
    let result = |id| {
        let reader = reader.clone();
        async move { reader.result::<InflateTask>(id).await.unwrap().len() }
    };
    let results: tokio::task::JoinSet<_> =
        stored.iter().flatten().map(|it| result(it.id())).collect();
    assert_eq!(results.join_all().await, [100_000; 40]);
}

on_redis!(runs_whose_ends_wait_for_the_link_keep_their_leases_and_workers);
async fn runs_whose_ends_wait_for_the_link_keep_their_leases_and_workers() {
    let server = Server::redis(&[]).await;
    let (backend, lease) = (server.backend(), secs(3));
    let near = backend.builder().workers(1).lease(lease).start().await.unwrap();
    let far = far_away(&server, &backend).await.workers(40).queue_capacity(10).lease(lease);
    let far = far.start().await.unwrap();
    // The outputs of the first forty alone take the link nearly three leases.
    far.submit_all((0..50).map(|n| inflate(n, String::new(), 200_000))).await;
    backend.probe.until_started(40).await;
    let started = backend.probe.starts().len() as u64;
    assert!(started <= 40 + near.stats().await.unwrap().success, "{started} have started");

    backend.raw().await.until_count(Status::Success, 50).await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..50));
}

on_redis!(an_output_too_large_for_one_deadline_lands_and_lets_others_by);
async fn an_output_too_large_for_one_deadline_lands_and_lets_others_by() {
    let server = Server::redis(&[]).await;
    let backend = server.backend();
    let tasks = far_away(&server, &backend).await.start().await.unwrap();
    let large = tasks.submit(inflate(0, String::new(), 4_000_000)).await.unwrap();
    assert_eq!(large.result().await.unwrap().len(), 4_000_000);
    assert_eq!(tasks.result::<InflateTask>(large.id()).await.unwrap().len(), 4_000_000);
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
}
