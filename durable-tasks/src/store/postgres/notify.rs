//! `LISTEN` and `NOTIFY`, which spare a node the wait for its next poll.

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{Executor, Row};
use tokio::sync::Notify;

use crate::store::sql::Scope;

const CHANNEL: &str = "durable_tasks";

/// The namespace as numbers, so that it needs no quoting.
fn subject(scope: &Scope) -> String {
    format!("{:?}", scope.namespace.as_bytes())
}

pub(super) fn announcement(scope: &Scope) -> String {
    let (subject, node) = (subject(scope), scope.node);
    format!("SET LOCAL synchronous_commit = off; NOTIFY {CHANNEL}, '{subject}{node}'")
}

/// Behind a pooler, `LISTEN` would stay on a server connection that others are then given, and
/// sqlx fails a query that meets a notification. A pooler refuses or drops start-up options, so
/// one that arrives proves that the session is ours alone.
pub(super) async fn listen(
    pool: PgPoolOptions,
    options: PgConnectOptions,
    scope: &Scope,
    heard: &Notify,
) -> sqlx::Result<()> {
    let pool = pool.connect_lazy_with(options.options([("durable_tasks.listener", "on")]));
    let asking = pool.fetch_one("SELECT current_setting('durable_tasks.listener', true)");
    let is_direct = match asking.await {
        Ok(row) => row.try_get::<Option<&str>, _>(0)? == Some("on"),
        Err(sqlx::Error::Database(error)) if error.message().contains("startup parameter") => false,
        Err(error) => return Err(error),
    };
    if !is_direct {
        tracing::info!("PostgreSQL is behind a pooler, so other nodes' tasks are found by polling");
        return Ok(());
    }

    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await?;
    // Something may have been announced while nobody listened.
    heard.notify_one();
    let (subject, own) = (subject(scope), scope.node.to_string());
    while let Some(notification) = listener.try_recv().await? {
        if notification.payload().strip_prefix(&subject).is_some_and(|node| node != own) {
            heard.notify_one();
        }
    }
    Err(sqlx::Error::Io(std::io::ErrorKind::ConnectionReset.into()))
}
