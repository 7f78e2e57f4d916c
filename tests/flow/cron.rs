//! Schedules across nodes. The calendar itself is tested beside its code.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use durable_tasks::store::{Prune, Timestamp, Write};
use durable_tasks::{Status, TaskFilter};
use support::fleet::NodeSettings;
use support::tap::Tap;
use support::{Backend, on_each_store, until};

use crate::tasks::{second, tick};
use crate::{Site, workers};

fn ticking() -> NodeSettings {
    NodeSettings { queues: vec![("cron".into(), 4)], ..workers(1) }
}

async fn until_second(wanted: u64) {
    until("the time has come", async || second(SystemTime::now()) >= wanted).await;
}

on_each_store!(each_tick_runs_once_and_those_of_a_downtime_become_one);
async fn each_tick_runs_once_and_those_of_a_downtime_become_one(backend: Backend) {
    let site = Site::new(backend).await;
    site.stage.open_gate(0);
    let before = second(SystemTime::now());
    let mut nodes = site.nodes(3, &ticking()).await;
    site.until_runs(4).await;
    for node in &mut nodes {
        node.carry_out(support::fleet::Order::Shutdown).await;
    }
    let runs = site.runs();
    assert!(runs[0].1 > before && runs.iter().all(|run| second(run.2) >= run.1), "{runs:?}");
    assert!(runs.windows(2).all(|pair| pair[0].1 < pair[1].1), "{runs:?}");

    // One may have been stored as the last node stopped.
    site.tasks.delete(TaskFilter::new().status(Status::Pending)).await.unwrap();
    let restart = second(SystemTime::now()) + 3;
    until_second(restart).await;
    let _nodes = site.nodes(2, &ticking()).await;
    site.until_runs(runs.len() + 2).await;
    let later = &site.numbers()[runs.len()..];
    assert!(restart <= later[0] && later[0] < later[1], "{later:?} after {restart}");
}

on_each_store!(runs_never_overlap_and_a_killed_one_keeps_its_tick);
async fn runs_never_overlap_and_a_killed_one_keeps_its_tick(backend: Backend) {
    let site = Site::new(backend).await;
    let mut nodes = site.nodes(2, &ticking()).await;
    site.until_runs(1).await;
    let by_hand = site.submit(tick()).await;
    site.replace_the_busy_one(&mut nodes, &ticking()).await;
    site.until_runs(2).await;
    let first = site.numbers()[0];
    until_second(first + 4).await;
    assert_eq!(site.numbers(), [first, first]);

    site.stage.open_gate(0);
    by_hand.result().await.unwrap();
    site.until_runs(4).await;
    assert!(matches!(site.numbers()[2..4], [0, next] if next >= first + 3), "{:?}", site.numbers());
    assert_eq!(site.most_at_once()["tick"], 1);
}

on_each_store!(a_tick_that_was_pruned_isnt_fired_again_by_a_slow_node);
async fn a_tick_that_was_pruned_isnt_fired_again_by_a_slow_node(backend: Backend) {
    let site = Site::new(backend).await;
    site.stage.open_gate(0);
    let (reached, let_go) =
        (Arc::new(AtomicUsize::new(0)), Arc::new(tokio::sync::Semaphore::new(0)));
    let shared = (Arc::clone(&reached), Arc::clone(&let_go));
    let mut slow = Tap::new(&site.backend.url, move |writes: Arc<[Write]>| {
        let (reached, let_go) = shared.clone();
        async move {
            if writes.iter().any(|write| matches!(write, Write::Insert(_))) {
                reached.fetch_add(1, Ordering::SeqCst);
                let_go.acquire().await.unwrap().forget();
            }
            Ok(())
        }
    });
    // So that it doesn't claim the other's ticks meanwhile.
    slow.takes_two_commits = false;
    let builder = site.equip(site.backend.builder_without_store().custom_store(slow));
    let _slow =
        builder.only_queues(["cron"]).store_timeout(support::secs(60)).start().await.unwrap();
    until("the slow node is about to fire", async || reached.load(Ordering::SeqCst) == 1).await;

    let mut quick = site.fleet.start(&ticking()).await;
    site.until_runs(1).await;
    quick.carry_out(support::fleet::Order::Shutdown).await;
    site.tasks.delete(TaskFilter::new().status(Status::Pending)).await.unwrap();
    let raw = site.backend.raw().await;
    raw.write(Write::Prune(Prune { before: Timestamp::MAX, limit: 99, max_bytes: usize::MAX }))
        .await;
    assert_eq!(raw.store.counts().await.unwrap(), []);

    let runs = site.runs().len();
    let_go.add_permits(1);
    until("it is about to fire the next", async || reached.load(Ordering::SeqCst) == 2).await;
    assert_eq!((raw.store.counts().await.unwrap(), site.runs().len()), (vec![], runs));
}
