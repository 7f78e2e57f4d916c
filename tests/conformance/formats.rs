//! Migrations, shown with ones that no release has.

use durable_tasks::store::{self, Migration, StoreErrorKind};
use durable_tasks::{Error, Runtime, SubmitErrorKind};
use redis::TypedCommands;
use support::probe::double;
use support::{Backend, assert_mentions, on_each_store, secs};
use tokio::task::JoinSet;

/// It leaves a count of how often it ran.
fn adding(backend: &Backend) -> Migration {
    let sql = "ALTER TABLE durable_tasks ADD COLUMN note TEXT;
               CREATE TABLE IF NOT EXISTS migrated (runs INT); INSERT INTO migrated VALUES (1);";
    let lua = "call('INCR', PREFIX .. 'migrated')";
    Migration { script: if backend.is_redis() { lua } else { sql }, locks_out_older: false }
}

fn times_added(backend: &Backend) -> u32 {
    if backend.is_sqlite() {
        return backend
            .sql()
            .query_row("SELECT count(*) FROM migrated", [], |row| row.get(0))
            .unwrap();
    }
    if !backend.is_redis() {
        return backend.shell("SELECT count(*) FROM migrated").unwrap().parse().unwrap();
    }
    backend.redis_connection().get(backend.redis_key("migrated")).unwrap().unwrap().parse().unwrap()
}

fn breaking(backend: &Backend) -> Migration {
    let script = if backend.is_redis() {
        "call('SET', PREFIX .. 'rules', 1)"
    } else {
        "CREATE TABLE new_rules (x INT)"
    };
    Migration { script, locks_out_older: true }
}

async fn start_newer(backend: &Backend, further: &[Migration]) -> Result<Runtime, Error> {
    let store = store::from_url_with_migrations(&backend.url, further).unwrap();
    backend.builder_without_store().custom_store(store).store_timeout(secs(20)).start().await
}

on_each_store!(a_migration_that_only_adds_leaves_older_nodes_working);
async fn a_migration_that_only_adds_leaves_older_nodes_working(backend: Backend) {
    let backend = backend.in_own_database();
    let older = backend.start_submit_only().await;
    let before = older.submit(double(1)).await.unwrap();
    let newer = start_newer(&backend, &[adding(&backend)]).await.unwrap();
    assert_eq!(before.result().await, Ok(2));
    assert_eq!(older.submit(double(2)).await.unwrap().result().await, Ok(4));
    newer.shutdown().await.unwrap();

    // An older node also starts, runs tasks, and doesn't turn the version back.
    let restarted = backend.start().await;
    assert_eq!(restarted.submit(double(3)).await.unwrap().result().await, Ok(6));
    drop(start_newer(&backend, &[adding(&backend)]).await.unwrap());
    assert_eq!(times_added(&backend), 1);
}

on_each_store!(a_breaking_migration_locks_older_nodes_out_and_keeps_their_tasks);
async fn a_breaking_migration_locks_older_nodes_out_and_keeps_their_tasks(backend: Backend) {
    let backend = backend.in_own_database();
    let older = backend.start_submit_only().await;
    let id = older.submit(double(1)).await.unwrap().id();
    let newer = start_newer(&backend, &[breaking(&backend), adding(&backend)]).await.unwrap();
    assert_eq!(newer.result::<support::probe::DoubleTask>(id).await, Ok(2));

    let refused = older.submit(double(2)).await.unwrap_err();
    assert_eq!(
        (refused.kind(), refused.may_have_landed()),
        (SubmitErrorKind::StoreUnavailable, false)
    );
    assert_mentions(&refused, &["needs format 2", "knows format 1", "upgrade"]);

    let Err(Error::Store(error)) = backend.builder().start().await else { panic!("it started") };
    assert_eq!(error.kind(), StoreErrorKind::Incompatible);
    assert_mentions(error, &["needs format 2", "upgrade"]);
    // The release between the two migrations is still welcome.
    drop(start_newer(&backend, &[breaking(&backend)]).await.unwrap());
    assert_eq!(newer.stats().await.unwrap().success, 1);
}

on_each_store!(nodes_that_start_together_on_a_new_store_migrate_it_once);
async fn nodes_that_start_together_on_a_new_store_migrate_it_once(backend: Backend) {
    let backend = backend.in_own_database();
    let mut starting = JoinSet::new();
    for backend in vec![backend.clone(); 8] {
        starting.spawn(async move { start_newer(&backend, &[adding(&backend)]).await.unwrap() });
    }
    starting.join_all().await;
    assert_eq!(times_added(&backend), 1);
}

on_each_store!(a_migration_that_fails_leaves_the_format_as_it_was);
async fn a_migration_that_fails_leaves_the_format_as_it_was(backend: Backend) {
    let backend = backend.in_own_database();
    let id = backend.start_submit_only().await.submit(double(1)).await.unwrap().id();
    let script = if backend.is_redis() {
        "missing()"
    } else {
        "DELETE FROM durable_tasks; SELECT missing()"
    };
    assert!(start_newer(&backend, &[Migration { script, locks_out_older: true }]).await.is_err());
    assert_eq!(backend.start().await.result::<support::probe::DoubleTask>(id).await, Ok(2));
}
