//! Where a task goes while a store is down, and who can see it there.

use std::sync::atomic::Ordering;

use durable_tasks::store::{self, Migration};
use durable_tasks::{
    Durability, Error, Placement, Status, SubmitErrorKind, TaskError, TaskId, durable_task,
};
use support::backend::pending;
use support::probe::{DoubleTask, double, gated, numbered};
use support::server::Server;
use support::{
    Backend, Probe, assert_mentions, ms, on_each_store, on_redis, on_sqlite, secs, until,
};

use crate::{Switch, TIMEOUT, until_empty, with_a_spool};

on_each_store!(tasks_run_from_the_fallback_and_their_records_come_home);
async fn tasks_run_from_the_fallback_and_their_records_come_home(backend: Backend) {
    let (builder, switch, spool) = with_a_spool(&backend);
    let (tasks, home) = (builder.workers(2).start().await.unwrap(), backend.raw().await);
    let before = tasks.submit(double(0)).await.unwrap();
    before.result().await.unwrap();

    switch.turn_off();
    let handles = tasks.submit_all((1..=20).map(double)).await;
    let later = tasks.submit(gated(7)).delay(secs(600)).await.unwrap();
    for (n, handle) in (1..).zip(&handles) {
        assert_eq!(tasks.result::<DoubleTask>(handle.as_ref().unwrap().id()).await, Ok(n * 2));
    }
    tasks.idle().await;
    let stats = tasks.stats().await.unwrap();
    assert_eq!(
        (stats.success, stats.pending, stats.by_name["double"][&Status::Success]),
        (21, 1, 21)
    );
    assert_eq!(home.count(Status::Success).await, 1);
    assert!(tasks.get(before.id()).await.unwrap().is_some());
    let first = handles[0].as_ref().unwrap().id();
    let [mut ran, waiting] =
        [tasks.get(first).await, tasks.get(later.id()).await].map(|it| it.unwrap().unwrap());

    // A lease stays behind, and with it the name of its node.
    assert!(ran.node.take().is_some());

    switch.turn_on();
    until_empty(&spool).await;
    assert_eq!(tasks.get(first).await.unwrap().unwrap(), ran);
    let moved = tasks.get(later.id()).await.unwrap().unwrap();
    assert!(moved.due_at.duration_since(waiting.due_at).unwrap() < secs(5));
    assert_eq!(moved.created_at, waiting.created_at);
    assert_eq!(
        (moved.status, moved.key, moved.payload),
        (Status::Pending, waiting.key, waiting.payload)
    );
    assert_eq!(tasks.submit(double(1)).id(first).await.unwrap().placement(), Placement::Duplicate);
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..=20));
    assert_eq!(tasks.shutdown().await.unwrap().left_in_fallbacks, 0);
}

on_each_store!(any_store_can_be_the_fallback);
async fn any_store_can_be_the_fallback(backend: Backend) {
    let (first, switch) = (backend.in_file("first.db"), Switch::default());
    let builder = backend.builder_without_store().custom_store(switch.on(&first));
    let tasks = builder.store(&backend.url).store_timeout(TIMEOUT).start().await.unwrap();
    switch.turn_off();
    for handle in tasks.submit_all((0..1200).map(double)).await {
        handle.unwrap().result().await.unwrap();
    }
    tasks.submit(double(0)).delay(secs(600)).await.unwrap();
    switch.turn_on();
    until_empty(&backend).await;
    let home = first.raw().await;
    assert_eq!((home.count(Status::Success).await, home.count(Status::Pending).await), (1200, 1));
}

on_sqlite!(once_the_breaker_is_open_no_submit_tries_that_store);
async fn once_the_breaker_is_open_no_submit_tries_that_store(backend: Backend) {
    let (builder, switch, spool) = with_a_spool(&backend);
    let tasks = builder.submit_only().start().await.unwrap();
    switch.turn_off();
    tasks.submit(double(0)).await.unwrap();
    let tried = switch.inserts_seen.load(Ordering::SeqCst);
    for n in 0..50 {
        tasks.submit(double(n)).await.unwrap();
        tokio::time::sleep(TIMEOUT / 20).await;
    }
    assert_eq!(switch.inserts_seen.load(Ordering::SeqCst), tried);
    assert_eq!(spool.raw().await.count(Status::Pending).await, 51);
}

on_sqlite!(a_submit_that_is_dropped_while_it_waits_still_goes_on);
async fn a_submit_that_is_dropped_while_it_waits_still_goes_on(backend: Backend) {
    let (builder, switch, _) = with_a_spool(&backend);
    let tasks = builder.start().await.unwrap();
    switch.turn_off();
    assert!(tokio::time::timeout(ms(20), tasks.submit(double(1))).await.is_err());
    backend.probe.until_started(1).await;
}

#[durable_task]
async fn bulky_output(n: u64, #[state] probe: Probe) -> anyhow::Result<String> {
    probe.note_start(n);
    probe.pass_gate(n).await;
    Ok("x".repeat(100_000))
}

on_sqlite!(a_run_ends_in_the_store_that_leased_it_and_keeps_no_worker_from_the_fallback);
async fn a_run_ends_in_the_store_that_leased_it_and_keeps_no_worker_from_the_fallback(
    backend: Backend,
) {
    let (builder, switch, spool) = with_a_spool(&backend);
    let tasks = builder.workers(1).start().await.unwrap();
    let leased = tasks.submit(bulky_output(0)).await.unwrap();
    switch.turn_off();
    backend.probe.open_gate();
    assert_eq!(tasks.submit(double(1)).await.unwrap().result().await, Ok(2));
    assert_eq!(spool.raw().await.find(leased.id()).await, None);
    switch.turn_on();
    assert_eq!(leased.result().await.unwrap().len(), 100_000);
    assert_eq!(backend.probe.starts(), [0, 1]);
}

on_sqlite!(under_on_overflow_a_shutdown_saves_what_is_in_memory_to_the_fallback);
async fn under_on_overflow_a_shutdown_saves_what_is_in_memory_to_the_fallback(backend: Backend) {
    let (builder, switch, _) = with_a_spool(&backend);
    let builder = builder.durability(Durability::OnOverflow).workers(1).queue_capacity(4);
    let tasks = builder.shutdown_timeout(ms(50)).start().await.unwrap();
    switch.turn_off();
    tasks.submit_all((0..5).map(gated)).await;
    // The first try may report that it is still waiting out the first store's deadline.
    let report = match tasks.shutdown().await {
        Err(Error::ShutdownIncomplete { .. }) => tasks.shutdown().await,
        report => report,
    };
    assert_eq!(report.map(|it| (it.released, it.left_in_fallbacks)).unwrap(), (5, 5));
}

#[durable_task]
async fn filler(_bulk: String) {}

on_sqlite!(a_full_store_passes_tasks_on_at_once);
async fn a_full_store_passes_tasks_on_at_once(backend: Backend) {
    let limit = Migration { script: "PRAGMA max_page_count = 100", locks_out_older: false };
    let small = store::from_url_with_migrations(&backend.url, &[limit]).unwrap();
    let (spool, inbox) = (backend.in_file("spool.db"), crate::Inbox::default());
    let builder = backend.builder_without_store().custom_store(small).store(&spool.url);
    let tasks = builder.store_timeout(secs(600)).on_alert(inbox.sink()).start().await.unwrap();
    for _ in 0..30 {
        tasks.submit(filler(support::noise(50_000))).await.unwrap();
    }
    let spooled = spool.raw().await;
    until("they have run from the fallback", async || spooled.count(Status::Success).await > 10)
        .await;
    assert_eq!(
        inbox.until(durable_tasks::AlertKind::StoreFull, 1).await[0].store,
        Some(backend.url)
    );
}

on_redis!(a_store_that_is_down_at_the_start_is_opened_when_it_comes_up);
async fn a_store_that_is_down_at_the_start_is_opened_when_it_comes_up() {
    let (mut server, mut other) = (Server::redis(&[]).await, Server::redis(&[]).await);
    let backend = server.backend();
    let spool = backend.in_file("spool.db");
    server.kill();
    other.kill();
    let error = backend.builder().store(other.url()).start().await.unwrap_err();
    assert_mentions(error, &[&server.address(), &other.address(), "refused"]);

    let tasks = backend.builder().store(&spool.url).start().await.unwrap();
    let handle = tasks.submit(double(1)).await.unwrap();
    assert_eq!(handle.result().await, Ok(2));
    // What can't be seen isn't said not to exist.
    let unknown = TaskId::new();
    assert_mentions(tasks.get(unknown).await.unwrap_err(), &[&server.address()]);
    assert!(tokio::time::timeout(ms(500), tasks.result::<DoubleTask>(unknown)).await.is_err());
    let stats = tasks.stats().await.unwrap();
    assert_eq!((stats.success, stats.unreachable), (1, vec![format!("{}/0", server.url())]));
    tasks.idle().await;

    server.restart().await;
    until_empty(&spool).await;
    let home = backend.raw().await;
    assert_eq!(home.count(Status::Success).await, 1);
    assert_eq!(
        tasks.result::<DoubleTask>(home.insert(pending("double", numbered(2))).await).await,
        Ok(4)
    );
    assert_eq!(tasks.result::<DoubleTask>(unknown).await, Err(TaskError::NotFound(unknown)));
}

on_redis!(a_wrong_password_or_path_fails_the_start_wherever_it_is_in_the_chain);
async fn a_wrong_password_or_path_fails_the_start_wherever_it_is_in_the_chain() {
    let server = Server::redis(&["--requirepass", "hunter2"]).await;
    let (file, wrong) = (Backend::sqlite(), server.url().replace("//", "//:hunter3@"));
    for builder in [file.builder().store(&wrong), file.moved_to(&wrong).builder().store(&file.url)]
    {
        assert_mentions(builder.start().await.unwrap_err(), &["refused the user name or password"]);
    }
    let builder = file.builder().store(file.in_file("missing/spool.db").url);
    assert_mentions(builder.start().await.unwrap_err(), &["missing doesn't exist"]);
}

on_sqlite!(when_every_store_refuses_the_error_names_each_and_the_first_to_return_is_used);
async fn when_every_store_refuses_the_error_names_each_and_the_first_to_return_is_used(
    backend: Backend,
) {
    let (first, second, spool) =
        (Switch::default(), Switch::default(), backend.in_file("spool.db"));
    let builder = backend.builder_without_store().custom_store(first.on(&backend));
    let tasks =
        builder.custom_store(second.on(&spool)).store_timeout(TIMEOUT).start().await.unwrap();
    first.turn_off();
    second.turn_off();
    for n in 0..2 {
        let error = tasks.submit(double(n)).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.may_have_landed()),
            (SubmitErrorKind::StoreUnavailable, false)
        );
        assert_mentions(&error, &["tasks.db: switched off", "spool.db: switched off"]);
        assert_eq!(error.into_task().n, n);
    }
    second.turn_on();
    until("a task is accepted", async || tasks.submit(double(2)).await.is_ok()).await;
}

on_sqlite!(a_fallback_that_comes_back_during_the_shutdown_is_used);
async fn a_fallback_that_comes_back_during_the_shutdown_is_used(backend: Backend) {
    let (first, second, inbox) = (Switch::default(), Switch::default(), crate::Inbox::default());
    let builder = backend.builder_without_store().custom_store(first.on(&backend));
    let builder =
        builder.custom_store(second.on(&backend.in_file("spool.db"))).on_alert(inbox.sink());
    let builder = builder.durability(Durability::OnOverflow).shutdown_timeout(ms(50));
    let tasks = builder.store_timeout(TIMEOUT).start().await.unwrap();
    first.turn_off();
    second.turn_off();
    tasks.submit(gated(1)).await.unwrap();
    assert!(matches!(
        tasks.shutdown().await,
        Err(Error::ShutdownIncomplete { only_in_memory: 1, .. })
    ));
    inbox.until(durable_tasks::AlertKind::StoreDown, 2).await;
    second.turn_on();
    until("the task is saved", async || {
        tasks.shutdown().await.is_ok_and(|it| it.left_in_fallbacks == 1)
    })
    .await;
}

on_sqlite!(a_shutdown_that_owes_a_store_that_is_down_still_tells_what_the_fallback_has);
async fn a_shutdown_that_owes_a_store_that_is_down_still_tells_what_the_fallback_has(
    backend: Backend,
) {
    let (builder, switch, _) = with_a_spool(&backend);
    let tasks = builder.shutdown_timeout(ms(50)).start().await.unwrap();
    tasks.submit(gated(1)).await.unwrap();
    switch.turn_off();
    tasks.submit(double(2)).delay(secs(600)).await.unwrap();
    let error = tasks.shutdown().await.unwrap_err();
    assert!(
        matches!(error, Error::ShutdownIncomplete { unsettled: 1, left_in_fallbacks: 1, .. }),
        "{error:?}"
    );
}

on_sqlite!(idle_doesnt_wait_for_what_is_due_in_a_store_that_takes_no_writes);
async fn idle_doesnt_wait_for_what_is_due_in_a_store_that_takes_no_writes(backend: Backend) {
    let (builder, switch, _) = with_a_spool(&backend);
    backend.raw().await.insert(pending("double", numbered(1))).await;
    switch.turn_off();
    let tasks = builder.start().await.unwrap();
    tasks.idle().await;
    assert!(backend.probe.starts().is_empty());
    switch.turn_on();
    tasks.idle().await;
    assert_eq!(backend.probe.starts(), [1]);
}
