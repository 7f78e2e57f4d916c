//! PostgreSQL's statistics are wrong, or its dead rows can't be removed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use durable_tasks::Status;
use durable_tasks::store::{Insert, Outcome, Prune, Timestamp, When, Write};
use sqlx::Postgres;
use support::backend::pending;
use support::probe::{double, numbered};
use support::server::Server;
use support::sql::{Application, pool};
use support::tap::Tap;
use support::{Backend, on_postgres, secs, until, volume};

use crate::locks::claim_one;

on_postgres!(after_analyze_on_a_nearly_empty_table_a_claim_of_one_takes_one);
async fn after_analyze_on_a_nearly_empty_table_a_claim_of_one_takes_one() {
    let backend = Backend::postgres().in_own_database();
    let raw = backend.raw().await;
    raw.insert(pending("a", "{}")).await;
    backend.shell("ANALYZE durable_tasks").unwrap();
    raw.insert_all((0..20).map(|_| pending("a", "{}"))).await;
    for claims in 1..=21 {
        assert!(matches!(raw.write(claim_one()).await, Outcome::Claimed(it) if it.len() == 1));
        assert_eq!(raw.count(Status::Running).await, claims);
    }
}

/// How many blocks of the table and its indexes have been read. It stands for speed, which a test
/// can't time.
async fn blocks_so_far(backend: &Backend) -> u64 {
    // A session reports what it has read when it ends.
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'durable-tasks'";
    until("the node's sessions have ended", async || backend.shell(sessions).unwrap() == "0").await;
    tokio::time::sleep(secs(1)).await;
    let sql = "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit
               FROM pg_statio_user_tables WHERE relname = 'durable_tasks'";
    backend.shell(sql).unwrap().parse().unwrap()
}

/// By a node that runs 20 stored tasks.
async fn blocks_read(backend: &Backend) -> u64 {
    backend.raw().await.store.close().await;
    let before = blocks_so_far(backend).await;
    let builder = backend.builder().workers(1).queue_capacity(0).keep_finished(secs(3600), 0);
    let tasks = builder.start().await.unwrap();
    for handle in tasks.submit_all((0..20).map(double)).await {
        handle.unwrap().result().await.unwrap();
    }
    tasks.shutdown().await.unwrap();
    blocks_so_far(backend).await - before
}

on_postgres!(statistics_that_say_empty_dont_make_writes_scan_the_table);
async fn statistics_that_say_empty_dont_make_writes_scan_the_table() {
    let server = Server::postgres(&["-c", "autovacuum=off"]).await;
    let backend = server.backend();
    let fill =
        async || backend.raw().await.insert_all((0..30_000).map(|_| pending("b", "{}"))).await;
    let when_empty = blocks_read(&backend).await;
    fill().await;
    backend.shell("DELETE FROM durable_tasks WHERE seq > 1; VACUUM ANALYZE durable_tasks").unwrap();
    fill().await;
    let when_full = blocks_read(&backend).await;
    assert!(when_full < when_empty + 5000, "{when_empty}, then {when_full}");
}

on_postgres!(an_old_snapshot_loses_nothing_and_vacuum_undoes_its_cost);
async fn an_old_snapshot_loses_nothing_and_vacuum_undoes_its_cost() {
    let server = Server::postgres(&["-c", "autovacuum=off"]).await;
    let (backend, count) = (server.backend(), volume(200_000, 20_000));
    let at_first = blocks_read(&backend).await;
    let mut snapshot = pool::<Postgres>(&backend, 1).acquire().await.unwrap();
    Postgres::run(&mut snapshot, "BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE durable_tasks")
        .await;

    let tasks = backend.start().await;
    for first in (20..20 + count).step_by(5000) {
        assert!(
            tasks.submit_all((first..first + 5000).map(double)).await.iter().all(Result::is_ok)
        );
    }
    tasks.idle().await;
    tasks.shutdown().await.unwrap();
    assert_eq!(backend.probe.sorted_starts(), Vec::from_iter(0..20 + count));

    // Finished records are removed, or pruning them would be counted.
    backend.shell("DELETE FROM durable_tasks").unwrap();
    let held_back = blocks_read(&backend).await;
    Postgres::run(&mut snapshot, "COMMIT").await;
    backend.shell("VACUUM durable_tasks").unwrap();
    let vacuumed = blocks_read(&backend).await;
    assert!(
        vacuumed < held_back / 5 && vacuumed < at_first * 5,
        "{at_first} {held_back} {vacuumed}"
    );
}

/// Makes a write 100 times, which must each time take one of the tasks that stand behind 50,000
/// removed ones in their index. The nth task is dated n seconds into 1970.
async fn assert_doesnt_reread_dead_entries(status: Status, write: Write) {
    let server = Server::postgres(&["-c", "autovacuum=off"]).await;
    let backend = server.backend();
    backend.raw().await.store.close().await;
    let fill = format!(
        "INSERT INTO durable_tasks
             (namespace, task_class, status, unprepared, task_data, update_time, next_retry_time)
         SELECT '{}', 'a', '{status}', 0, '[]', to_timestamp(n), to_timestamp(n)
         FROM generate_series(1, 50100) AS n;
         DELETE FROM durable_tasks WHERE seq <= 50000",
        backend.namespace
    );
    backend.shell(&fill).unwrap();
    let (before, raw) = (blocks_so_far(&backend).await, backend.raw().await);
    for _ in 0..100 {
        raw.write(write.clone()).await;
    }
    raw.store.close().await;
    // The dead entries fill some 300 blocks.
    let blocks = blocks_so_far(&backend).await - before;
    assert!(blocks < 10_000, "{blocks} blocks were read");
    assert_eq!(backend.raw().await.count(status).await, 0);
}

on_postgres!(claims_begin_at_the_head_that_they_are_told_of);
async fn claims_begin_at_the_head_that_they_are_told_of() {
    let Write::Claim(mut claim) = claim_one() else { unreachable!() };
    claim.takes[0].due_from = Some(Timestamp::from_millis(50_001_000));
    assert_doesnt_reread_dead_entries(Status::Pending, Write::Claim(claim)).await;
}

on_postgres!(a_prune_goes_on_from_where_the_last_reached_its_limit);
async fn a_prune_goes_on_from_where_the_last_reached_its_limit() {
    let prune = Prune { before: Timestamp::MAX, limit: 1, max_bytes: usize::MAX };
    assert_doesnt_reread_dead_entries(Status::Success, Write::Prune(prune)).await;
}

on_postgres!(a_task_that_comes_before_the_head_of_a_long_lane_doesnt_wait_for_its_end);
async fn a_task_that_comes_before_the_head_of_a_long_lane_doesnt_wait_for_its_end() {
    static HAS_A_HEAD: AtomicBool = AtomicBool::new(false);
    const BACKLOG: u64 = 5000;
    let backend = Backend::postgres();
    let raw = backend.raw().await;
    raw.insert_all((1..=BACKLOG).map(|n| pending("double", numbered(n)))).await;
    let store = Tap::new(&backend.url, |writes: Arc<[Write]>| async move {
        let has_a_head =
            |it: &Write| matches!(it, Write::Claim(it) if it.takes[0].due_from.is_some());
        HAS_A_HEAD.fetch_or(writes.iter().any(has_a_head), Ordering::SeqCst);
        Ok(())
    });
    let builder = backend.builder_without_store().custom_store(store);
    let tasks = builder.workers(1).queue_capacity(0).start().await.unwrap();
    until("a claim names the head", async || HAS_A_HEAD.load(Ordering::SeqCst)).await;

    let due = When::At(Timestamp::from_millis(1));
    raw.insert(Insert { due, ..pending("double", numbered(0)) }).await;
    until("it has run", async || backend.probe.starts().contains(&0)).await;
    let before_it = backend.probe.starts().iter().take_while(|&&n| n != 0).count();
    assert!(before_it < 4000, "it waited until the lane was short");
    tasks.shutdown().await.unwrap();
}
