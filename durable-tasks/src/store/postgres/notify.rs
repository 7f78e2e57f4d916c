//! `LISTEN` and `NOTIFY`, which spare a node the wait for its next poll.

use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::sync::Notify;

use super::pooler;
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
/// sqlx fails a query that meets a notification.
pub(super) async fn listen(
    pool: PgPoolOptions,
    options: PgConnectOptions,
    scope: &Scope,
    heard: &Notify,
) -> sqlx::Result<()> {
    let Some(pool) = pooler::connect_directly(pool, options).await? else {
        tracing::info!("PostgreSQL is behind a pooler, so other nodes' tasks are found by polling");
        return Ok(());
    };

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
