//! Who holds a task, when nodes are slow, frozen or wrong about the time.

use std::sync::Arc;
use std::time::Instant;

use durable_tasks::store::{Set, Target, Write};
use durable_tasks::{Context, Status, TaskId, durable_task};
use support::backend::{Raw, leased};
use support::fleet::{Order, Work};
use support::probe::{gated, numbered};
use support::tap::Tap;
use support::{Backend, Probe, ms, on_each_store, secs, until};
use tokio::sync::Barrier;

use crate::{LEASE, fleet, short_lease};

on_each_store!(a_task_that_lasts_ten_leases_runs_once);
async fn a_task_that_lasts_ten_leases_runs_once(backend: Backend) {
    let fleet = fleet(&backend);
    let (mut owner, _other) =
        (fleet.start(&short_lease()).await, fleet.start(&short_lease()).await);
    owner.carry_out(Order::submit(Work::Sleep(LEASE * 10), 1)).await;
    owner.carry_out(Order::Idle).await;
    fleet.ledger().assert_every_accepted_task_ended();
    assert_eq!(fleet.ledger().runs(), 1);
}

on_each_store!(a_long_task_is_taken_over_about_a_lease_after_a_kill);
async fn a_long_task_is_taken_over_about_a_lease_after_a_kill(backend: Backend) {
    let fleet = fleet(&backend);
    let (mut owner, other) = (fleet.start(&short_lease()).await, fleet.start(&short_lease()).await);
    owner.carry_out(Order::submit(Work::Sleep(LEASE * 10), 1)).await;
    tokio::time::sleep(LEASE * 2).await;
    let (killed, at) = (owner.kill(), Instant::now());
    fleet.until_runs(2).await;
    assert!(at.elapsed() < LEASE * 4, "{:?}", at.elapsed());
    assert_eq!(Vec::from_iter(fleet.ledger().starts().into_values()), [[killed, other.id()]]);
}

on_each_store!(blocking_every_tokio_thread_for_three_leases_costs_none);
async fn blocking_every_tokio_thread_for_three_leases_costs_none(backend: Backend) {
    let fleet = fleet(&backend);
    let (mut blocked, _other) =
        (fleet.start(&short_lease()).await, fleet.start(&short_lease()).await);
    blocked.carry_out(Order::submit(Work::Sleep(LEASE * 2), 10)).await;
    blocked.carry_out(Order::BlockThreads(LEASE * 3)).await;
    blocked.carry_out(Order::Idle).await;
    fleet.ledger().assert_every_accepted_task_ended();
    assert_eq!(fleet.ledger().runs(), 10);
}

on_each_store!(a_node_that_thaws_drops_the_run_that_it_has_lost);
async fn a_node_that_thaws_drops_the_run_that_it_has_lost(backend: Backend) {
    let fleet = fleet(&backend);
    let mut frozen = fleet.start(&short_lease()).await;
    frozen.carry_out(Order::submit(Work::Sleep(secs(600)), 1)).await;
    fleet.until_runs(1).await;
    let raw = backend.raw().await;
    // Frozen with SQLite's write lock it would stop every node, which is an outage and not a stall.
    loop {
        frozen.freeze();
        tokio::time::sleep(ms(50)).await;
        if raw.store.commit([Write::Heartbeat].into()).await.is_ok() {
            break;
        }
        frozen.thaw();
    }
    let _other = fleet.start(&short_lease()).await;
    fleet.until_runs(2).await;
    let id = *fleet.ledger().accepted().first().unwrap();
    let token = raw.record(id).await.token;

    frozen.thaw();
    tokio::time::sleep(LEASE).await;
    // With the run still going, this would take the 25 s of the shutdown timeout.
    tokio::time::timeout(secs(10), frozen.carry_out(Order::Shutdown)).await.unwrap();
    let record = raw.record(id).await;
    assert_eq!((record.state.status, record.token), (Status::Running, token));
}

on_each_store!(a_task_that_finishes_between_recoverys_read_and_write_stays_finished);
async fn a_task_that_finishes_between_recoverys_read_and_write_stays_finished(backend: Backend) {
    let raw = backend.raw().await;
    let held = raw.record(raw.insert(leased("double", numbered(1), ms(1))).await).await;
    let meeting = Arc::new(Barrier::new(2));
    let barrier = Arc::clone(&meeting);
    let tap = Tap::new(&backend.url, move |writes| {
        let barrier = Arc::clone(&barrier);
        async move {
            if writes.iter().any(|it| matches!(it, Write::Set(_))) {
                barrier.wait().await;
                barrier.wait().await;
            }
            Ok(())
        }
    });
    let builder = backend.builder_without_store().custom_store(tap).lease(LEASE);
    let tasks = builder.store_timeout(secs(60)).start().await.unwrap();

    meeting.wait().await;
    raw.write(Write::Set(Set::new(Target::from(&held), held.state.with_status(Status::Success))))
        .await;
    meeting.wait().await;
    tasks.shutdown().await.unwrap();
    assert_eq!(raw.record(held.id).await.state, held.state.with_status(Status::Success));
    assert!(backend.probe.starts().is_empty());
}

/// Does what another node's recovery would.
async fn take_back(raw: &Raw, id: TaskId) {
    let record = raw.record(id).await;
    raw.write(Write::Set(Set::new(
        Target::from(&record),
        record.state.with_status(Status::Pending),
    )))
    .await;
}

/// It can't be stopped, and its first run ends as it is told to.
#[durable_task(max_attempts = 1)]
fn stalls(
    first_run_fails: bool,
    #[state] probe: Probe,
    #[context] context: Context,
) -> Result<u64, &'static str> {
    let run = probe.note_start(0);
    probe.block_at_gate(run);
    probe.note_start(100 * run + u64::from(context.is_cancelled()));
    if run == 1 && first_run_fails { Err("stale") } else { Ok(run) }
}

on_each_store!(a_stalled_run_counts_for_nothing_once_its_own_node_claims_the_task_again);
async fn a_stalled_run_counts_for_nothing_once_its_own_node_claims_the_task_again(
    backend: Backend,
) {
    let raw = backend.raw().await;
    for first_run_fails in [false, true] {
        let probe = Probe::default();
        let tasks = backend.builder().state(probe.clone()).start().await.unwrap();
        let handle = tasks.submit(stalls(first_run_fails)).await.unwrap();
        probe.until_started(1).await;
        take_back(&raw, handle.id()).await;
        probe.until_started(2).await;

        probe.open_gate_below(2);
        probe.until_started(3).await;
        assert!(tokio::time::timeout(ms(400), handle.result()).await.is_err());
        assert_eq!(raw.record(handle.id()).await.state.status, Status::Running);
        probe.open_gate();
        assert_eq!(handle.result().await, Ok(2));
        assert_eq!(probe.starts(), [0, 0, 101, 200]);
        tasks.shutdown().await.unwrap();
    }
}

on_each_store!(a_refused_renewal_drops_the_future_and_a_refused_end_is_not_the_result);
async fn a_refused_renewal_drops_the_future_and_a_refused_end_is_not_the_result(backend: Backend) {
    let raw = backend.raw().await;
    // With a long lease the node learns of it only from the write for the run's end.
    for (n, lease) in [(1, LEASE), (2, secs(600))] {
        let tasks = backend.builder().lease(lease).start().await.unwrap();
        let handle = tasks.submit(gated(n)).await.unwrap();
        backend.probe.until_started(n as usize).await;
        let record = raw.record(handle.id()).await;
        raw.write(Write::Set(Set::new(
            Target::from(&record),
            record.state.with_status(Status::Cancelled),
        )))
        .await;
        if lease == LEASE {
            until("the run is dropped", async || backend.probe.interrupted() == [1]).await;
        } else {
            backend.probe.open_gate();
        }
        assert_eq!(handle.result().await, Err(durable_tasks::TaskError::Cancelled));
    }
}

// A SQLite file's nodes share one machine, and so one clock.
#[cfg(target_os = "linux")]
support::on_each_shared_server!(a_clock_ten_minutes_fast_steals_no_lease_and_starts_nothing_early);
#[cfg(target_os = "linux")]
async fn a_clock_ten_minutes_fast_steals_no_lease_and_starts_nothing_early(backend: Backend) {
    use std::process::Command;

    let with_a_fast_clock = |program: &str| {
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", support::provided("FAKETIME_LIBRARY"));
        command.env("FAKETIME", "+10m").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        command
    };
    let shown =
        String::from_utf8(with_a_fast_clock("date").arg("+%s").output().unwrap().stdout).unwrap();
    let real = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(shown.trim().parse::<u64>().unwrap() > real + 500, "the clock isn't faked");

    let fleet = fleet(&backend);
    let mut right = fleet.start(&short_lease()).await;
    let mut fast = fleet.start_with(with_a_fast_clock(fleet.program()), &short_lease()).await;
    let later = |delay| Order::Submit { work: Work::Sleep(ms(1)), tasks: 1, submitters: 1, delay };
    for node in [&mut right, &mut fast] {
        node.carry_out(Order::submit(Work::Sleep(LEASE * 4), 1)).await;
        node.carry_out(later(secs(300))).await;
    }
    // Nor does it start anything late.
    fast.carry_out(later(ms(100))).await;
    fast.carry_out(Order::Idle).await;
    assert_eq!((fleet.ledger().runs(), fleet.ledger().ended().len()), (3, 3));
    assert_eq!(backend.raw().await.count(Status::Pending).await, 2);
}
