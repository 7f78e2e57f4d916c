//! SQLite is locked from outside, or can't grow.

use durable_tasks::{SubmitErrorKind, store};
use support::probe::{double, gated};
use support::{Backend, assert_mentions, ms, on_sqlite, secs};

use crate::LEASE;

on_sqlite!(a_held_write_lock_hands_tasks_back_and_then_work_resumes_with_no_rerun);
async fn a_held_write_lock_hands_tasks_back_and_then_work_resumes_with_no_rerun(backend: Backend) {
    let start = async || backend.builder().lease(LEASE).start().await.unwrap();
    let (tasks, _other) = (start().await, start().await);
    let held = tasks.submit_all([gated(1), gated(2)]).await;
    tokio::time::sleep(LEASE * 2).await;

    let outsider = backend.sql();
    outsider.execute_batch("BEGIN IMMEDIATE").unwrap();
    backend.probe.open_gate_below(2);
    let error = tokio::time::timeout(secs(4), tasks.submit(double(3))).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), SubmitErrorKind::StoreUnavailable);
    assert_mentions(&error, &["tasks.db", "write lock"]);

    // A submit returns only after its commit, and a lock that goes in time only slows it.
    let id = error.id();
    let mut again = tasks.submit(error.into_task()).id(id);
    assert!(tokio::time::timeout(ms(500), &mut again).await.is_err());
    outsider.execute_batch("ROLLBACK").unwrap();
    assert_eq!(again.await.unwrap().result().await, Ok(6));

    tokio::time::sleep(LEASE * 2).await;
    backend.probe.open_gate();
    for (n, handle) in (1..).zip(held) {
        assert_eq!(handle.unwrap().result().await, Ok(n));
    }
    assert_eq!(backend.probe.sorted_starts(), [1, 2, 3]);
}

on_sqlite!(the_switch_to_wal_waits_for_a_lock_but_not_forever);
async fn the_switch_to_wal_waits_for_a_lock_but_not_forever(backend: Backend) {
    let outsider = backend.sql();
    outsider.execute_batch("CREATE TABLE their_own (data); BEGIN IMMEDIATE").unwrap();
    let refused = tokio::time::timeout(secs(4), backend.builder().start()).await.unwrap();
    assert_mentions(refused.unwrap_err(), &["locked", "write lock"]);

    let mut starting = Box::pin(backend.builder().start());
    assert!(tokio::time::timeout(ms(500), &mut starting).await.is_err());
    outsider.execute_batch("INSERT INTO their_own VALUES (1); COMMIT").unwrap();
    assert_eq!(starting.await.unwrap().submit(double(1)).await.unwrap().result().await, Ok(2));
    let check = "SELECT journal_mode || data FROM pragma_journal_mode, their_own";
    assert_eq!(backend.sql().query_row(check, [], |row| row.get::<_, String>(0)).unwrap(), "wal1");
}

// A limit on file size stands for the disk, because it needs no privilege and can be lifted.
#[cfg(target_os = "linux")]
on_sqlite!(a_full_disk_hands_tasks_back_and_loses_none);
#[cfg(target_os = "linux")]
async fn a_full_disk_hands_tasks_back_and_loses_none(backend: Backend) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    use support::fleet::{NodeSettings, Order, Work};
    use support::ledger::Event;

    let fleet = crate::fleet(&backend);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#, fleet.program()]);
    let mut node = fleet.start_with(command, &NodeSettings::default()).await;
    let process = Some(Pid::from_child(&node.process));
    let limit =
        |current| prlimit(process, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    let refusals = || {
        let refusal = |event: &Event| match event {
            Event::Refused { id, may_have_landed, message } => {
                Some((*id, *may_have_landed, message.clone()))
            }
            _ => None,
        };
        fleet.ledger().events().filter_map(refusal).collect::<Vec<_>>()
    };

    limit(Some(1_000_000));
    for round in 0.. {
        assert!(round < 200, "the disk never filled up");
        node.carry_out(Order::submit(Work::Sleep(ms(20)), 8)).await;
        if !refusals().is_empty() {
            break;
        }
    }
    let refused = refusals();
    assert_mentions(&refused[0].2, &["tasks.db", "free space"]);

    limit(None);
    node.carry_out(Order::submit(Work::Sleep(ms(1)), 8)).await;
    node.carry_out(Order::Idle).await;
    let ledger = fleet.ledger();
    ledger.assert_every_accepted_task_ended();
    ledger.assert_reruns_follow_only(&[]);
    assert_eq!(refusals(), refused);
    assert!(
        refused
            .iter()
            .all(|(id, may_have_landed, _)| *may_have_landed || !ledger.ended().contains(id))
    );
}

#[durable_tasks::durable_task]
async fn filler(_bulk: String) {}

on_sqlite!(a_database_at_its_size_limit_says_that_it_is_full_and_prunes_to_make_room);
async fn a_database_at_its_size_limit_says_that_it_is_full_and_prunes_to_make_room(
    backend: Backend,
) {
    // SQLite reports this as it does a full disk. A migration is the way to the writer's connection.
    let limit = store::Migration { script: "PRAGMA max_page_count = 300", locks_out_older: false };
    let store = store::from_url_with_migrations(&backend.url, &[limit]).unwrap();
    let tasks = backend.builder_without_store().custom_store(store).start().await.unwrap();
    let task = || filler(support::noise(50_000));
    let mut accepted = Vec::new();
    let refused = loop {
        assert!(accepted.len() < 100, "the database never filled up");
        match tasks.submit(task()).await {
            Ok(handle) => accepted.push(handle),
            Err(error) => break error,
        }
    };
    assert_eq!((refused.kind(), refused.may_have_landed()), (SubmitErrorKind::StoreFull, false));
    assert_mentions(&refused, &["tasks.db", "full", "free some space"]);
    for handle in accepted {
        handle.result().await.unwrap();
    }
    support::until("there is room again", async || tasks.submit(task()).await.is_ok()).await;
}
