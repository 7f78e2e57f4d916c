//! Who creates the tables, and what else the database may hold.

use durable_tasks::store::{self, Migration, StoreErrorKind};
use durable_tasks::{Error, SubmitErrorKind};
use sqlx::migrate::{Migrate, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};
use support::probe::double;
use support::server::Server;
use support::sql::{Application, pool};
use support::{Backend, assert_mentions, on_each_table};

use crate::assert_runs_a_task;

on_each_table!(without_migrating_the_schema_is_checked_and_the_dbas_sql_is_enough);
async fn without_migrating_the_schema_is_checked_and_the_dbas_sql_is_enough(backend: Backend) {
    let start = async || backend.builder().migrate(false).start().await;
    let Err(Error::Store(error)) = start().await else { panic!("it started") };
    assert_eq!(error.kind(), StoreErrorKind::Incompatible);
    assert_mentions(error, &["lacks the durable_tasks tables", "migration_sql(url, 0)"]);
    assert!(!backend.sqlite_path().exists());
    assert!(backend.shell("SELECT * FROM durable_tasks_format").is_err());

    backend.shell(&store::migration_sql(&backend.url, 0).unwrap()).unwrap();
    let tasks = start().await.unwrap();
    assert_runs_a_task(&tasks).await;
    tasks.shutdown().await.unwrap();
    assert_eq!(store::migration_sql(&backend.url, 1).unwrap(), "");

    let further = [Migration { script: "CREATE TABLE later (x INT)", locks_out_older: false }];
    let newer = store::from_url_with_migrations(&backend.url, &further).unwrap();
    let refusal = backend.builder_without_store().custom_store(newer).migrate(false).start().await;
    assert_mentions(refusal.unwrap_err(), &["has format 1", "needs format 2", "(url, 1)"]);
    assert!(backend.shell("SELECT * FROM later").is_err());

    backend.shell("ALTER TABLE durable_tasks DROP COLUMN lease_owner").unwrap();
    assert_mentions(start().await.unwrap_err(), &["lease_owner", "changed the durable_tasks"]);
}

support::on_each_sql_server!(without_migrating_a_local_fallback_is_still_created);
async fn without_migrating_a_local_fallback_is_still_created(backend: Backend) {
    drop(backend.raw().await);
    let builder = backend.builder().store(backend.in_file("tasks.db").url).migrate(false);
    assert_runs_a_task(&builder.start().await.unwrap()).await;
    assert!(backend.sqlite_path().exists());
}

// On servers of their own, because sqlx's migrator doesn't work behind PgBouncer.
support::with_servers!(the_applications_own_migrations_dont_clash {
    postgres => super::beside_migrations::<sqlx::Postgres>(super::Server::postgres(&[]).await),
    mysql => super::beside_migrations::<sqlx::MySql>(super::Server::mysql(&[]).await)
});
async fn beside_migrations<DB>(server: Server)
where
    DB: Application<Connection: Migrate>,
{
    let backend = server.backend();
    let pool = pool::<DB>(&backend, 1);
    let migrate_to = async |latest| {
        let migration = |version: i64| {
            let sql =
                AssertSqlSafe(format!("CREATE TABLE orders_{version} (id INT)")).into_sql_str();
            sqlx::migrate::Migration::new(
                version,
                "orders".into(),
                MigrationType::Simple,
                sql,
                false,
            )
        };
        Migrator::with_migrations((1..=latest).map(migration).collect()).run(&pool).await.unwrap();
    };
    migrate_to(1).await;
    assert_runs_a_task(&backend.start().await).await;
    migrate_to(2).await;
    assert_runs_a_task(&backend.start().await).await;
    assert_eq!(backend.shell("SELECT count(*) FROM _sqlx_migrations").unwrap(), "2");
}

support::on_each_sql_server!(a_row_that_an_added_constraint_refuses_spares_its_batch);
async fn a_row_that_an_added_constraint_refuses_spares_its_batch(backend: Backend) {
    let backend = backend.in_own_database();
    let tasks = backend.builder().store_timeout(support::secs(20)).start().await.unwrap();
    backend.shell("ALTER TABLE durable_tasks ADD CHECK (task_data NOT LIKE '%:77}')").unwrap();
    for (n, result) in (0..).zip(tasks.submit_all((0..100).map(double)).await) {
        match result {
            Ok(handle) => assert_eq!((handle.result().await, n == 77), (Ok(n * 2), false)),
            Err(error) => {
                assert_eq!((n, error.kind()), (77, SubmitErrorKind::StoreUnavailable));
                assert!(!error.may_have_landed() && !error.to_string().contains(":77}"), "{error}");
                assert_mentions(error, &["constraint or trigger"]);
            }
        }
    }
}
