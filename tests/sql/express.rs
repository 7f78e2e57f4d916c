//! PostgreSQL's connections for single statements.

use durable_tasks::store::{self, Write};
use durable_tasks::{Runtime, Status};
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;
use support::backend::pending;
use support::probe::double;
use support::server::Server;
use support::{Backend, on_postgres, secs, until};

/// Whether a task gets stored by a statement with no transaction around it.
async fn takes_one_statement(backend: &Backend, tasks: &Runtime) -> bool {
    tasks.submit(double(1)).await.unwrap();
    let sql = "SELECT count(*) FROM pg_stat_activity
               WHERE state = 'idle' AND query LIKE '%INSERT INTO durable_tasks (%'";
    backend.shell(sql).unwrap() != "0"
}

on_postgres!(a_submit_is_one_statement_and_is_so_again_after_its_connection_was_lost);
async fn a_submit_is_one_statement_and_is_so_again_after_its_connection_was_lost() {
    let server = Server::postgres(&[]).await;
    let backend = server.backend();
    let tasks = backend.builder().submit_only().start().await.unwrap();
    assert!(takes_one_statement(&backend, &tasks).await);
    for _ in 0..3 {
        let end_them = "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
                        WHERE application_name = 'durable-tasks'";
        backend.shell(end_them).unwrap();
        until("it has one again", async || takes_one_statement(&backend, &tasks).await).await;
    }
}

on_postgres!(a_server_with_no_connection_to_spare_still_takes_tasks);
async fn a_server_with_no_connection_to_spare_still_takes_tasks() {
    let server = Server::postgres(&[]).await;
    let backend = server.backend();
    backend.start().await.shutdown().await.unwrap();
    let role = "CREATE ROLE thrifty LOGIN PASSWORD 'pw' CONNECTION LIMIT 1;
                GRANT ALL ON ALL TABLES IN SCHEMA public TO thrifty";
    backend.shell(role).unwrap();
    let mut store = store::from_url(&backend.url.replace("tasks@", "thrifty:pw@")).unwrap();
    store.open(backend.identity(), secs(10)).await.unwrap();
    let insert = Write::Insert(pending("a", "{}"));
    store.commit([insert].into()).await.unwrap();
    assert_eq!(backend.raw().await.count(Status::Pending).await, 1);
}

on_postgres!(a_pools_hook_doesnt_make_a_batch_wait_for_one_locked_row);
async fn a_pools_hook_doesnt_make_a_batch_wait_for_one_locked_row() {
    let server = Server::postgres(&[]).await;
    let backend = server.backend();
    let options = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { connection.execute("SET lock_timeout = '1h'").await.map(drop) })
    });
    let pool = options.connect_lazy(&backend.url).unwrap();
    let tasks = backend.builder_without_store().store_pool(pool.clone()).start().await.unwrap();
    let mut open = pool.begin().await.unwrap();
    let id = tasks.submit(double(1)).within(&mut open).await.unwrap().id();
    let (_held_up, other) = tokio::join!(tasks.submit(double(1)).id(id), tasks.submit(double(2)));
    assert_eq!(other.unwrap().result().await, Ok(4));
}
