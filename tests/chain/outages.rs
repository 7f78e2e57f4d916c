//! Redis, then PostgreSQL, then SQLite, with real servers killed and frozen under load.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use durable_tasks::alert::Alertmanager;
use durable_tasks::{Runtime, SubmitErrorKind};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use support::probe::double;
use support::server::Server;
use support::{assert_mentions, ms, provided, secs, until, volume, with_servers};
use tokio::task::JoinSet;

use crate::sinks::in_alertmanager;
use crate::until_empty;

async fn submit_steadily(tasks: Runtime, next: Arc<AtomicU64>, stop: Arc<AtomicBool>) {
    for _ in 0..100_000 {
        if stop.load(Ordering::SeqCst) {
            return;
        }
        let n = next.fetch_add(1, Ordering::SeqCst);
        tasks.submit(double(n)).delay(ms(n % 3 * 20)).await.unwrap();
        tokio::time::sleep(ms(10)).await;
    }
}

with_servers!(killing_freezing_and_restoring_two_tiers_in_any_order_refuses_and_loses_nothing {
    three_tiers => super::under_load()
});
async fn under_load() {
    let mut servers = [Server::durable_redis().await, Server::postgres(&[]).await];
    let redis = servers[0].backend();
    let postgres = redis.moved_to(&servers[1].url());
    let spools = [redis.in_file("worker.db"), redis.in_file("web.db")];
    let chain = |node: usize| {
        redis
            .builder()
            .store(&postgres.url)
            .store(&spools[node].url)
            .store_timeout(secs(1))
            .lease(secs(3))
    };
    let nodes = [chain(0).start().await.unwrap(), chain(1).submit_only().start().await.unwrap()];
    let (next, stop) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let submit =
        |n: usize| submit_steadily(nodes[n % 2].clone(), Arc::clone(&next), Arc::clone(&stop));
    let submitters: JoinSet<_> = (0..8).map(submit).collect();
    let load_goes_on = async || {
        let (submitted, started) = (next.load(Ordering::SeqCst), redis.probe.starts().len());
        until("more tasks are accepted", async || next.load(Ordering::SeqCst) > submitted + 200)
            .await;
        redis.probe.until_started(started + 50).await;
    };

    // Which goes down first, which comes back first, and whether each is killed or frozen.
    let mut plans =
        Vec::from_iter((0..16).map(|bits| [0, 1, 2, 3].map(|bit| bits >> bit & 1_usize)));
    plans.shuffle(&mut StdRng::seed_from_u64(5));
    for [first_down, first_up, is_killed @ ..] in plans.into_iter().take(volume(16, 6) as usize) {
        load_goes_on().await;
        for which in [first_down, 1 - first_down] {
            if is_killed[which] == 1 {
                servers[which].kill()
            } else {
                servers[which].freeze()
            }
            load_goes_on().await;
        }
        for which in [first_up, 1 - first_up] {
            if is_killed[which] == 1 {
                servers[which].restart().await
            } else {
                servers[which].thaw()
            }
            load_goes_on().await;
        }
    }
    stop.store(true, Ordering::SeqCst);
    submitters.join_all().await;

    let submitted = next.load(Ordering::SeqCst);
    until("every task has run", async || {
        BTreeSet::from_iter(redis.probe.starts()).len() as u64 == submitted
    })
    .await;
    nodes[0].idle().await;
    for fallback in spools.iter().chain([&postgres]) {
        until_empty(fallback).await;
    }
    nodes[0].idle().await;
    let stats = nodes[0].stats().await.unwrap();
    assert_eq!((stats.success, stats.pending + stats.running + stats.failed), (submitted, 0));
    // Only a write that was under way when its server failed is of unknown outcome.
    let reruns = redis.probe.starts().len() as u64 - submitted;
    assert!(reruns <= volume(16, 6) * 2 * 8, "{reruns} reruns");
}

with_servers!(with_every_tier_down_the_task_comes_back_in_time_and_alertmanager_hears {
    three_tiers => super::every_tier_down()
});
async fn every_tier_down() {
    let (redis, postgres) = (Server::redis(&[]).await, Server::postgres(&[]).await);
    let backend = redis.backend();
    let spool = backend.in_file("tasks.db");
    let builder = backend.builder().store(postgres.url()).store(&spool.url).submit_only();
    let tasks =
        builder.on_alert(Alertmanager::new(provided("ALERTMANAGER_URL"))).start().await.unwrap();
    redis.freeze();
    postgres.freeze();
    let lock = spool.sql();
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();

    let started = Instant::now();
    let error = tasks.submit(double(7)).await.unwrap_err();
    // Three deadlines of 2 s, and slack for a loaded machine, though less than a fourth.
    assert!(started.elapsed() < ms(7500), "{:?}", started.elapsed());
    assert_eq!(error.kind(), SubmitErrorKind::StoreUnavailable);
    assert_mentions(&error, &[&redis.address(), &postgres.address(), "write lock"]);
    assert_eq!(error.into_task().n, 7);
    let firing = async |name| in_alertmanager(&backend, name).await.len();
    until("the alerts have arrived", async || {
        firing("DurableTasksRefused").await == 1 && firing("DurableTasksStoreDown").await == 3
    })
    .await;

    redis.thaw();
    postgres.thaw();
    drop(lock);
    until("they are resolved", async || firing("DurableTasksStoreDown").await == 0).await;
}
