//! Large numbers of tasks. `tests/run --full` runs these at their full size.

#![cfg(target_os = "linux")]

use std::sync::{Arc, Mutex};

use durable_tasks::Status;
use durable_tasks::store::{Insert, When, Write};
use support::backend::{leased, pending};
use support::fleet::{Fleet, NodeSettings, Order};
use support::probe::numbered;
use support::tap::Tap;
use support::{Backend, ms, on_each_store, secs, volume};

const NODE: &str = env!("CARGO_BIN_EXE_test-node");
const MB: u64 = 1_000_000;

/// MySQL takes several times as long over each task as the others, and its tests share one server.
fn many(backend: &Backend) -> u64 {
    if backend.is_mysql() { volume(200_000, 30_000) } else { volume(1_000_000, 150_000) }
}

on_each_store!(memory_levels_off_with_no_shutdown);
async fn memory_levels_off_with_no_shutdown(backend: Backend) {
    let tasks = many(&backend);
    let settings = NodeSettings::default();
    let mut node = Fleet::new(NODE, &backend).start(&settings).await;
    let early = node.carry_out(Order::Flood(tasks / 5)).await;
    node.carry_out(Order::Flood(tasks - tasks / 5)).await;
    let late = node.carry_out(Order::Idle).await;
    // Over 150,000 tasks, a leak of 100 bytes a task would be more than this.
    assert!(early > 0 && late < early + 10 * MB, "from {early} to {late} bytes");
    assert_eq!(backend.raw().await.count(Status::Failed).await, 0);
}

on_each_store!(a_backlog_drains_in_memory_that_its_length_doesnt_change);
async fn a_backlog_drains_in_memory_that_its_length_doesnt_change(backend: Backend) {
    let (fleet, raw) = (Fleet::new(NODE, &backend), backend.raw().await);
    let payload = format!(r#"{{"_padding":"{}"}}"#, "x".repeat(100));
    let settings = NodeSettings::default();
    let mut peaks = Vec::new();
    for tasks in [(many(&backend) / 5).min(20_000), many(&backend)] {
        raw.insert_all((0..tasks).map(|_| pending("unrecorded", &payload))).await;
        let mut node = fleet.start(&settings).await;
        peaks.push(node.carry_out(Order::Idle).await);
        assert_eq!(raw.count(Status::Pending).await + raw.count(Status::Failed).await, 0);
        node.carry_out(Order::Shutdown).await;
    }
    assert!(peaks[1] < 100 * MB && peaks[1] < peaks[0] + 10 * MB, "{peaks:?}");
}

on_each_store!(a_backlog_of_large_payloads_isnt_read_all_at_once);
async fn a_backlog_of_large_payloads_isnt_read_all_at_once(backend: Backend) {
    let raw = backend.raw().await;
    let payload = format!(r#"{{"_padding":"{}"}}"#, "x".repeat(500_000));
    for _ in 0..40 {
        raw.insert_all((0..10).map(|_| pending("unrecorded", &payload))).await;
    }
    let settings = NodeSettings { workers: Some(4), ..NodeSettings::default() };
    let mut node = Fleet::new(NODE, &backend).start(&settings).await;
    let peak = node.carry_out(Order::Idle).await;
    assert!(peak < 120 * MB, "{peak} bytes for a backlog of 200 MB");
    assert_eq!(raw.count(Status::Success).await, 400);
}

on_each_store!(expired_leases_and_due_tasks_by_the_20000_drain_in_bounded_batches);
async fn expired_leases_and_due_tasks_by_the_20000_drain_in_bounded_batches(backend: Backend) {
    let raw = backend.raw().await;
    let due = When::At(raw.store.survey().await.unwrap().now.plus(secs(3)));
    raw.insert_all((0..20_000).map(|n| leased("double", numbered(n), ms(1)))).await;
    raw.insert_all((20_000..40_000).map(|n| Insert { due, ..pending("double", numbered(n)) }))
        .await;

    let largest = Arc::new(Mutex::new(0));
    let seen = Arc::clone(&largest);
    let tap = Tap::new(&backend.url, move |writes| {
        let tasks = |write: &Write| match write {
            Write::Claim(claim) => claim.takes.iter().map(|take| take.limit).sum(),
            // They have a share of their own in each batch.
            Write::Renew(..) | Write::Heartbeat | Write::Report(..) => 0,
            _ => 1,
        };
        let mut largest = seen.lock().unwrap();
        *largest = writes.iter().map(tasks).sum::<usize>().max(*largest);
        std::future::ready(Ok(()))
    });
    let builder = backend.builder_without_store().custom_store(tap).lease(secs(3));
    let _tasks = builder.start().await.unwrap();
    raw.until_count(Status::Success, 40_000).await;
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..40_000));
    assert!(*largest.lock().unwrap() <= 2000);
}
