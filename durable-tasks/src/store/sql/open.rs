//! Opening a database: its settings, its format, and whether this user can write to it.

use std::time::Duration;

use super::connections::{Connections, Source};
use super::row::{INSERTED_COLUMNS, STATE_COLUMNS};
use super::{Dialect, Failure, Purpose, Result, Scope};
use crate::store::format::{Format, Migrations};
use crate::store::{Identity, StoreError};

/// A migration may have to build an index, or wait for another node's to end.
const MIGRATION_PATIENCE: Duration = Duration::from_secs(600);

pub(super) async fn open<D: Dialect>(
    source: &Source<D>,
    migrations: &Migrations,
    Identity { namespace, node, may_migrate, is_a_visitor }: Identity,
    timeout: Duration,
) -> Result<Connections<D>> {
    let mut connection = source.connect(timeout).await?;
    let label = D::label(&source.options());
    let max_statement_bytes = within(timeout, D::check_server(&mut connection, &label)).await?;

    // A store that is up to date needs no right to create anything.
    let stored = match within(timeout, stored_format::<D>(&mut connection)).await {
        Err(Failure::NoTable) => Format::default(),
        stored => stored?,
    };
    if migrations.next(stored)?.is_some() {
        if !may_migrate {
            return Err(migrations.forbidden(stored, is_a_visitor).into());
        }
        within(MIGRATION_PATIENCE, D::migrate(&mut connection, migrations)).await?;
    }

    let (format, pruned_to) = (migrations.latest(), Default::default());
    let scope = Scope { namespace, node, format, max_statement_bytes, pruned_to };
    let connections = Connections::new(source.clone(), scope, timeout, connection);
    let trying = connections.transact(Purpose::Write(0), |mut session| {
        Box::pin(async move {
            // Statements that change no row, but need every column and every privilege.
            let columns = [&INSERTED_COLUMNS[..], &STATE_COLUMNS].concat().join(", ");
            let sql = format!(
                "INSERT INTO durable_tasks ({columns})
                     SELECT {columns} FROM durable_tasks WHERE 1 = 0;
                 UPDATE durable_tasks SET status = status WHERE 1 = 0;
                 INSERT INTO durable_tasks_cells SELECT * FROM durable_tasks_cells WHERE 1 = 0;
                 UPDATE durable_tasks_cells SET value = value WHERE 1 = 0;
                 INSERT INTO durable_tasks_nodes SELECT * FROM durable_tasks_nodes WHERE 1 = 0;
                 UPDATE durable_tasks_nodes SET report = report WHERE 1 = 0;
                 DELETE FROM durable_tasks_nodes WHERE 1 = 0"
            );
            D::script(session.connection, &sql).await?;
            session.heartbeat().await
        })
    });
    within(timeout, trying).await?;
    // Reads may have connections of another kind.
    let reading = connections.transact(Purpose::Look, |_| Box::pin(async { Ok(()) }));
    within(timeout, reading).await?;
    Ok(connections)
}

async fn stored_format<D: Dialect>(connection: &mut D::Connection) -> Result<Format> {
    let sql = "SELECT version, min_version FROM durable_tasks_format";
    let format =
        |row: super::Row<D>| Ok(Format { version: row.number(0)?, min_version: row.number(1)? });
    D::script(connection, sql).await?.pop().map_or(Ok(Format::default()), format)
}

/// Runs the migrations that are still needed. The caller holds the lock that lets one node do so.
pub(crate) async fn migrate<D: Dialect>(
    connection: &mut D::Connection,
    migrations: &Migrations,
) -> Result<()> {
    while let Some((script, next)) = migrations.next(stored_format::<D>(connection).await?)? {
        tracing::info!(version = next.version, "migrating the {} store", D::NAME);
        D::script(connection, script).await?;
        D::script(connection, &next.as_sql()).await?;
    }
    Ok(())
}

async fn within<T>(timeout: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, work).await.map_err(|_| StoreError::silent(timeout))?
}
