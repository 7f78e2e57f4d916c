//! Emptying a fallback: on a web node, through kills and races, and past copies of one task.

use durable_tasks::store::{Insert, State, Timestamp, When};
use durable_tasks::{Status, durable_task};
use support::backend::{leased, pending};
use support::fleet::{NodeSettings, Order, Step, Work};
use support::probe::{DoubleTask, double, numbered};
use support::proxy::Proxy;
use support::server::Server;
use support::{Backend, Probe, ms, on_each_server, on_each_store, on_sqlite, secs, until};

use crate::{Switch, TIMEOUT, fleet, until_empty, with_a_spool};

on_each_store!(a_web_node_reports_what_is_left_and_forwards_it_after_its_next_start);
async fn a_web_node_reports_what_is_left_and_forwards_it_after_its_next_start(backend: Backend) {
    let (builder, switch, spool) = with_a_spool(&backend);
    let web = builder.submit_only().start().await.unwrap();
    switch.turn_off();
    let handles = web.submit_all((0..30).map(double)).await;
    assert_eq!(web.shutdown().await.unwrap().left_in_fallbacks, 30);

    let worker = backend.start().await;
    let _web = with_a_spool(&backend).0.submit_only().start().await.unwrap();
    until_empty(&spool).await;
    for (n, handle) in (0..).zip(handles) {
        assert_eq!(worker.result::<DoubleTask>(handle.unwrap().id()).await, Ok(n * 2));
    }
}

on_sqlite!(a_shutdown_forwards_what_it_can_including_unknown_names);
async fn a_shutdown_forwards_what_it_can_including_unknown_names(backend: Backend) {
    let (builder, _, spool) = with_a_spool(&backend);
    spool.raw().await.insert_all((0..3000).map(|_| pending("from_the_future", "{}"))).await;
    let web = builder.store_timeout(secs(5)).submit_only().start().await.unwrap();
    assert_eq!(web.shutdown().await.unwrap().left_in_fallbacks, 0);
    assert_eq!(backend.raw().await.count(Status::Pending).await, 3000);
}

on_each_store!(a_forwarder_that_is_killed_between_any_two_steps_loses_nothing);
async fn a_forwarder_that_is_killed_between_any_two_steps_loses_nothing(backend: Backend) {
    let first = backend.in_file("first.db");
    let (source, destination) = (backend.raw().await, first.raw().await);
    let settings = NodeSettings {
        submit_only: true,
        lease: Some(secs(1)),
        fallbacks: vec![backend.url.clone()],
        ..NodeSettings::default()
    };
    let fleet = fleet(&first);
    let ids = source.insert_all((0..50).map(|n| pending("double", numbered(n)))).await;
    for (step, copied) in [(Step::Insert, false), (Step::Delete, true)] {
        let settings = NodeSettings { exit_before: Some(step), ..settings.clone() };
        let mut node = fleet.spawn(std::process::Command::new(fleet.program()), &settings);
        until("the node has died", async || node.exit_status().is_some()).await;
        assert_eq!(source.count(Status::Running).await + source.count(Status::Pending).await, 50);
        assert_eq!(destination.count(Status::Pending).await > 0, copied);
    }
    let _survivor = fleet.start(&settings).await;
    until_empty(&backend).await;
    assert_eq!(destination.record(ids[0]).await.state, State::default(), "no crash is counted");
    first.start().await.idle().await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..50));
}

on_each_store!(two_forwarders_and_a_worker_race_and_nothing_runs_twice);
async fn two_forwarders_and_a_worker_race_and_nothing_runs_twice(backend: Backend) {
    let first = backend.in_file("first.db");
    let (fleet, source_fleet) = (fleet(&first), fleet(&backend));
    let plain = NodeSettings { workers: Some(4), ..NodeSettings::default() };
    let chained = NodeSettings { fallbacks: vec![backend.url.clone()], ..plain.clone() };
    let mut worker = fleet.start(&chained).await;
    let forwarding = NodeSettings { submit_only: true, ..chained };
    let _forwarders = [fleet.start(&forwarding).await, fleet.start(&forwarding).await];
    // To this node the fallback is the only store, as it is to one that has lost the first.
    // With room for one task, it must store the rest, however slowly they are submitted.
    let small = NodeSettings { workers: Some(1), queue_capacity: Some(0), ..plain };
    let mut cut_off = source_fleet.start(&small).await;
    cut_off.carry_out(Order::submit(Work::Sleep(ms(1)), 3000)).await;
    until_empty(&backend).await;
    worker.carry_out(Order::Idle).await;

    let ledger = fleet.ledger();
    ledger.assert_every_accepted_task_ended();
    assert_eq!((ledger.runs(), first.raw().await.count(Status::Success).await), (3000, 3000));
    let ran_on = |node: u32| ledger.starts().values().any(|it| it[0] == node);
    assert!(ran_on(worker.id()) && ran_on(cut_off.id()), "there was no race");
}

on_each_server!(a_lost_reply_puts_a_task_in_two_stores_and_it_ends_as_one);
async fn a_lost_reply_puts_a_task_in_two_stores_and_it_ends_as_one(server: Server) {
    let (backend, proxy) = (server.backend(), Proxy::to(&server).await);
    let spool = backend.in_file("spool.db");
    let tasks = backend.moved_to(&proxy.url()).builder().store(&spool.url).start().await.unwrap();
    tasks.submit(double(0)).await.unwrap().result().await.unwrap();
    proxy.drop_reply_to("{\"n\":1}", true);
    let handle = tasks.submit(double(1)).await.unwrap();
    assert_eq!(handle.result().await, Ok(2));
    let home = backend.raw().await;
    assert_eq!(home.record(handle.id()).await.state.status, Status::Running);

    proxy.restore();
    until_empty(&spool).await;
    assert_eq!(home.record(handle.id()).await.state.output.unwrap(), "2");
    assert_eq!(backend.probe.starts(), [0, 1]);
}

#[durable_task(max_attempts = 1)]
async fn fails_once(#[state] probe: Probe) -> Result<(), &'static str> {
    if probe.note_start(0) == 1 { Err("first") } else { Ok(()) }
}

on_sqlite!(a_task_that_failed_in_the_fallback_can_be_retried_there);
async fn a_task_that_failed_in_the_fallback_can_be_retried_there(backend: Backend) {
    let (builder, switch, _) = with_a_spool(&backend);
    let tasks = builder.start().await.unwrap();
    switch.turn_off();
    let handle = tasks.submit(fails_once()).await.unwrap();
    handle.result().await.unwrap_err();
    tasks.retry(handle.id()).await.unwrap();
    assert_eq!(handle.result().await, Ok(()));
}

on_sqlite!(of_two_copies_the_one_that_got_further_is_kept);
async fn of_two_copies_the_one_that_got_further_is_kept(backend: Backend) {
    use Status::{Failed, Pending, Running, Success};

    let spool = backend.in_file("spool.db");
    let (home, away) = (backend.raw().await, spool.raw().await);
    let copy = |id, status, failures| {
        let last_error = (failures > 0).then(|| "why".into());
        let plain =
            if status == Running { leased("a", "{}", secs(600)) } else { pending("a", "{}") };
        let state = State { status, failures, last_error, ..State::default() };
        Insert { id, state, due: When::At(Timestamp::default()), ..plain }
    };
    let mut expected = Vec::new();
    for (at_home, in_spool, kept) in [
        ((Pending, 0), (Success, 0), Success),
        ((Failed, 1), (Success, 0), Success),
        ((Success, 0), (Pending, 0), Success),
        ((Success, 0), (Failed, 1), Success),
        ((Running, 0), (Success, 0), Running),
        // Retried by hand in one store after it had been copied, and then in the other.
        ((Failed, 1), (Pending, 1), Pending),
        ((Pending, 1), (Failed, 1), Pending),
        ((Pending, 0), (Failed, 1), Failed),
        // It ran and failed at home, while its copy was still waiting.
        ((Failed, 1), (Pending, 0), Failed),
    ] {
        let id = durable_tasks::TaskId::new();
        home.insert(copy(id, at_home.0, at_home.1)).await;
        away.insert(copy(id, in_spool.0, in_spool.1)).await;
        expected.push((id, kept));
    }
    let _web = backend.builder().store(&spool.url).submit_only().start().await.unwrap();
    until_empty(&spool).await;
    for (case, (id, kept)) in expected.into_iter().enumerate() {
        assert_eq!(home.record(id).await.state.status, kept, "case {case}");
    }
}

on_sqlite!(two_urls_for_one_store_lose_nothing);
async fn two_urls_for_one_store_lose_nothing(backend: Backend) {
    let raw = backend.raw().await;
    std::os::unix::fs::symlink(backend.folder.path(), backend.folder.path().join("link")).unwrap();
    let failed =
        Insert { state: State::default().with_status(Status::Failed), ..pending("a", "{}") };
    raw.insert_all([failed, pending("a", "{}")]).await;
    let builder = backend.builder_without_store().custom_store(Switch::default().on(&backend));
    let builder = builder.store(backend.in_file("link/tasks.db").url).store_timeout(TIMEOUT);
    builder.submit_only().start().await.unwrap().shutdown().await.unwrap();
    assert_eq!((raw.count(Status::Failed).await, raw.count(Status::Pending).await), (1, 1));
}

on_sqlite!(what_the_first_store_wont_take_goes_to_the_second_and_holds_nothing_up);
async fn what_the_first_store_wont_take_goes_to_the_second_and_holds_nothing_up(backend: Backend) {
    let (second, spool) = (backend.in_file("second.db"), backend.in_file("spool.db"));
    let home = backend.raw().await;
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON durable_tasks WHEN new.task_class = 'odd'
                  BEGIN SELECT RAISE(IGNORE); END";
    backend.sql().execute_batch(refuse).unwrap();
    let failed =
        |_| Insert { state: State::default().with_status(Status::Failed), ..pending("odd", "{}") };
    spool
        .raw()
        .await
        .insert_all((0..600).map(failed).chain([pending("odd", "{}"), pending("plain", "{}")]))
        .await;
    let _web =
        backend.builder().store(&second.url).store(&spool.url).submit_only().start().await.unwrap();
    until_empty(&spool).await;
    assert_eq!(
        (home.count(Status::Pending).await, second.raw().await.count(Status::Failed).await),
        (1, 600)
    );
}
