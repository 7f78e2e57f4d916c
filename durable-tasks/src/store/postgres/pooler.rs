//! Telling whether a session is ours alone.
//!
//! A pooler refuses or drops start-up options, so one that arrives proves that there is none.

use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use sqlx::{Executor, Row};

/// A pool whose one connection is open, or `None` if it would lead to a pooler.
pub(super) async fn connect_directly(
    pool: PgPoolOptions,
    options: PgConnectOptions,
) -> sqlx::Result<Option<PgPool>> {
    let pool = pool.connect_lazy_with(options.options([("durable_tasks.is_direct", "on")]));
    let asking = pool.fetch_one("SELECT current_setting('durable_tasks.is_direct', true)");
    let is_direct = match asking.await {
        Ok(row) => row.try_get::<Option<&str>, _>(0)? == Some("on"),
        Err(sqlx::Error::Database(error)) if error.message().contains("startup parameter") => false,
        Err(error) => return Err(error),
    };
    Ok(is_direct.then_some(pool))
}
