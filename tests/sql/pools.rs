//! The application's own pool.

use durable_tasks::Status;
use durable_tasks::store::{Filter, Query, Write};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use sqlx::Executor;
use sqlx::postgres::PgPoolOptions;
use support::backend::pending;
use support::probe::{double, gated};
use support::proxy::Proxy;
use support::server::Server;
use support::sql::{Application, pool};
use support::{Backend, ms, on_each_sqlx, on_postgres, secs};

use crate::assert_runs_a_task;

on_each_sqlx!(a_pool_of_one_is_enough_and_outlives_the_runtime);
async fn a_pool_of_one_is_enough_and_outlives_the_runtime<DB: Application>(backend: Backend) {
    // So that a connection that the runtime left dead would be handed out.
    let options =
        sqlx::pool::PoolOptions::<DB>::new().max_connections(1).test_before_acquire(false);
    let pool = options.connect_lazy_with(DB::options(&backend.url));
    let tasks = backend.builder_without_store().store_pool(pool.clone()).start().await.unwrap();
    assert_runs_a_task(&tasks).await;
    assert_eq!(pool.size(), 1, "reads borrow from it");
    tasks.shutdown().await.unwrap();
    tokio::time::sleep(ms(100)).await;
    assert_eq!(DB::run(&mut pool.acquire().await.unwrap(), "SELECT 1").await, 1);
    pool.close().await;
}

on_each_sqlx!(an_exhausted_pool_costs_no_submit_and_no_lease);
async fn an_exhausted_pool_costs_no_submit_and_no_lease<DB: Application>(backend: Backend) {
    let (pool, lease) = (pool::<DB>(&backend, 1), secs(1));
    let builder = backend.builder_without_store().store_pool(pool.clone()).lease(lease);
    let tasks = builder.start().await.unwrap();
    let _other = backend.builder().lease(lease).start().await.unwrap();
    let _taken = pool.acquire().await.unwrap();
    let handle = tasks.submit(gated(1)).await.unwrap();
    tokio::time::sleep(lease * 4).await;
    assert_eq!(tasks.submit(double(2)).await.unwrap().result().await, Ok(4));
    backend.probe.open_gate();
    assert_eq!((handle.result().await, backend.probe.starts()), (Ok(1), vec![1, 2]));
}

support::on_mysql!(a_character_set_that_would_change_text_is_refused);
async fn a_character_set_that_would_change_text_is_refused() {
    let backend = Backend::mysql();
    let pool =
        pool::<sqlx::MySql>(&backend.moved_to(&format!("{}&charset=latin1", backend.url)), 1);
    let error = backend.builder_without_store().store_pool(pool.clone()).start().await.unwrap_err();
    support::assert_mentions(error, &["utf8mb4"]);
    let (tasks, mut transaction) = (backend.start().await, pool.begin().await.unwrap());
    let error = tasks.submit(double(1)).within(&mut transaction).await.unwrap_err();
    support::assert_mentions(error, &["utf8mb4"]);
}

on_postgres!(the_pools_hook_applies_to_every_connection);
async fn the_pools_hook_applies_to_every_connection() {
    let server = Server::postgres(&[]).await;
    let backend = server.backend();
    backend.shell("CREATE SCHEMA shop").unwrap();
    let options = PgPoolOptions::new().after_connect(|connection, _| {
        Box::pin(async { connection.execute("SET search_path = shop").await.map(drop) })
    });
    let pool = options.connect(&backend.url).await.unwrap();
    assert_runs_a_task(&backend.builder_without_store().store_pool(pool).start().await.unwrap())
        .await;
    assert_eq!(backend.shell("SELECT status FROM shop.durable_tasks").unwrap(), "success");
}

support::with_servers!(calls_that_are_dropped_during_begin_leave_no_connection_in_a_transaction {
    postgres => super::dropped_during_begin::<sqlx::Postgres>(super::Server::postgres(&[]).await),
    mysql => super::dropped_during_begin::<sqlx::MySql>(super::Server::mysql(&[]).await)
});
async fn dropped_during_begin<DB: Application>(server: Server) {
    let (backend, proxy) = (server.backend(), Proxy::to(&server).await);
    let (pool, mut random) =
        (pool::<DB>(&backend.moved_to(&proxy.url()), 2), StdRng::seed_from_u64(3));
    let mut store = DB::store(pool.clone(), tokio::runtime::Handle::current());
    store.open(backend.identity(), secs(10)).await.unwrap();
    // Each round trip now takes milliseconds, so the drops fall in every one of them.
    proxy.limit_speed(200_000);
    let mut dropped = 0;
    for _ in 0..100 {
        let patience = ms(random.random_range(0..25));
        drop(pool.acquire().await.unwrap());
        let reading = store.find(Query::new(Filter::Status(Status::Pending, None), 1));
        dropped += u32::from(tokio::time::timeout(patience, reading).await.is_err());
        let writing = store.commit([Write::Insert(pending("a", "{}"))].into());
        let _ = tokio::time::timeout(patience, writing).await;

        // Inside one of the store's reading transactions, a write would fail.
        let mut connections = [pool.acquire().await.unwrap(), pool.acquire().await.unwrap()];
        for connection in &mut connections {
            DB::run(connection, "DELETE FROM durable_tasks_cells").await;
        }
    }
    assert!(dropped > 10, "{dropped}");
    let open = if backend.is_postgres() {
        "SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in%'"
    } else {
        "SELECT count(*) FROM information_schema.innodb_trx"
    };
    support::until("no transaction is open", async || {
        // InnoDB refreshes that table only once nobody has read it for 100 ms.
        tokio::time::sleep(ms(200)).await;
        backend.shell(open).unwrap() == "0"
    })
    .await;
}
