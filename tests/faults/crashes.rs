//! Real processes die, and the ledger of runs is compared with the ledger of accepted ids.

use std::process::Command;
use std::time::{Duration, Instant};

use durable_tasks::Status;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use support::fleet::{NodeSettings, Order, Work};
use support::{Backend, assert_mentions, ms, on_each_store, on_sqlite, secs, until};

use crate::{fleet, short_lease};

on_each_store!(more_than_the_pool_holds_survives_a_kill_with_default_settings);
async fn more_than_the_pool_holds_survives_a_kill_with_default_settings(backend: Backend) {
    let fleet = fleet(&backend);
    let mut first = fleet.start(&NodeSettings::default()).await;
    first.carry_out(Order::submit(Work::Sleep(secs(2)), 100)).await;
    fleet.until_runs(64).await;
    let (killed, at) = (first.kill(), Instant::now());
    assert_eq!(fleet.ledger().accepted().len(), 100);

    let mut second = fleet.start(&NodeSettings::default()).await;
    until("a task has started twice", async || {
        fleet.ledger().starts().values().any(|it| it.len() > 1)
    })
    .await;
    assert!(at.elapsed() < secs(15), "{:?}", at.elapsed());
    second.carry_out(Order::Idle).await;
    fleet.ledger().assert_every_accepted_task_ended();
    fleet.ledger().assert_reruns_follow_only(&[killed]);
    // Each has one attempt only, so this shows that a crash spends none.
    assert_eq!(backend.raw().await.count(Status::Success).await, 100);
}

on_sqlite!(a_restart_takes_over_within_a_second);
async fn a_restart_takes_over_within_a_second(backend: Backend) {
    let (fleet, settings) =
        (fleet(&backend), NodeSettings { lease: Some(secs(600)), ..short_lease() });
    let mut first = fleet.start(&settings).await;
    first.carry_out(Order::submit(Work::Sleep(secs(600)), 5)).await;
    fleet.until_runs(5).await;
    first.kill();
    let _second = fleet.start(&settings).await;
    let restarted = Instant::now();
    fleet.until_runs(10).await;
    assert!(restarted.elapsed() < secs(1), "{:?}", restarted.elapsed());
}

on_each_store!(kills_at_random_moments_lose_nothing);
async fn kills_at_random_moments_lose_nothing(backend: Backend) {
    let (fleet, mut random) = (fleet(&backend), StdRng::seed_from_u64(11));
    let settings = NodeSettings { workers: Some(16), ..short_lease() };
    let mut steady = fleet.start(&settings).await;
    let mut killed = Vec::new();
    for _ in 0..support::volume(40, 8) {
        let mut node = fleet.start(&settings).await;
        node.order(Order::submit(Work::Sleep(ms(2)), 600));
        tokio::time::sleep(ms(random.random_range(5..250))).await;
        killed.push(node.kill());
    }
    steady.carry_out(Order::Idle).await;
    let ledger = fleet.ledger();
    ledger.assert_every_accepted_task_ended();
    ledger.assert_reruns_follow_only(&killed);
    assert!(ledger.runs() > ledger.starts().len(), "no kill hit a running task");
    assert_eq!(backend.raw().await.count(Status::Success).await, ledger.ended().len() as u64);
}

on_each_store!(under_on_overflow_a_kill_loses_only_what_was_in_memory);
async fn under_on_overflow_a_kill_loses_only_what_was_in_memory(backend: Backend) {
    let fleet = fleet(&backend);
    let small = NodeSettings {
        workers: Some(2),
        queue_capacity: Some(3),
        on_overflow: true,
        ..short_lease()
    };
    let mut first = fleet.start(&small).await;
    first.carry_out(Order::submit(Work::Sleep(secs(600)), 20)).await;
    fleet.until_runs(2).await;
    first.kill();
    let _second = fleet.start(&short_lease()).await;
    fleet.until_runs(2 + 15).await;
    assert_eq!(backend.raw().await.count(Status::Running).await, 15);
}

on_each_store!(a_task_that_aborts_its_process_is_the_only_one_to_fail);
async fn a_task_that_aborts_its_process_is_the_only_one_to_fail(backend: Backend) {
    let (fleet, raw) = (fleet(&backend), backend.raw().await);
    let mut web = fleet.start(&NodeSettings { submit_only: true, ..short_lease() }).await;
    // The healthy ones take longer than the bad one, so each is held through its crashes.
    web.carry_out(Order::submit(Work::Sleep(ms(300)), 3)).await;
    let healthy_first = fleet.ledger().accepted();
    web.carry_out(Order::submit(Work::Abort(ms(100)), 1)).await;
    let bad = *fleet.ledger().accepted().difference(&healthy_first).next().unwrap();
    web.carry_out(Order::submit(Work::Sleep(ms(300)), 3)).await;

    let mut crashes = 0;
    loop {
        // A shell, to turn core dumps off.
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -c 0; exec "$0" "$@""#, fleet.program()]);
        let mut node = fleet.spawn(command, &short_lease());
        let all_ended =
            async || raw.count(Status::Success).await + raw.count(Status::Failed).await == 7;
        until("the node dies, or all tasks end", async || {
            node.exit_status().is_some() || all_ended().await
        })
        .await;
        if node.exit_status().is_none() {
            break;
        }
        crashes += 1;
        assert!(crashes <= 5, "it crashed a sixth time");
    }

    assert_eq!((crashes, raw.count(Status::Success).await), (5, 6));
    let state = raw.record(bad).await.state;
    assert_eq!((state.status, state.crashes, state.failures), (Status::Failed, 5, 0));
    assert_mentions(state.last_error.unwrap(), &["crashed 5 times"]);
}

on_each_store!(a_task_held_through_four_crashes_runs_alone_and_a_suspect_beside_no_other);
async fn a_task_held_through_four_crashes_runs_alone_and_a_suspect_beside_no_other(
    backend: Backend,
) {
    use durable_tasks::store::{Insert, State};
    use support::probe::{gated, numbered};

    let (raw, probe) = (backend.raw().await, &backend.probe);
    let crashed = |n, crashes| Insert {
        state: State { crashes, ..State::default() },
        ..support::backend::pending("gated", numbered(n))
    };
    let quiet_for = async |time: Duration, starts: &[u64]| {
        probe.until_started(starts.len()).await;
        tokio::time::sleep(time).await;
        assert_eq!(probe.sorted_starts(), starts);
    };
    let ids = raw.insert_all([crashed(1, 2), crashed(2, 3), crashed(3, 1), crashed(4, 4)]).await;
    let tasks = backend.start().await;
    quiet_for(ms(400), &[1, 3]).await;
    probe.open_gate_below(2);
    quiet_for(ms(400), &[1, 2, 3]).await;

    // While it waits for the node to empty, a crash would not be its fifth.
    probe.open_gate_below(3);
    assert_eq!(raw.until_status(ids[3], Status::Running).await.state.crashes, 4);
    let newcomer = tasks.submit(gated(5)).await.unwrap();
    quiet_for(ms(400), &[1, 2, 3]).await;
    probe.open_gate_below(4);
    quiet_for(ms(400), &[1, 2, 3, 4]).await;
    assert_eq!(raw.record(ids[3]).await.state.crashes, 5);

    probe.open_gate();
    assert_eq!(newcomer.result().await, Ok(5));
    assert_eq!(raw.record(ids[3]).await.state.crashes, 4);
}
