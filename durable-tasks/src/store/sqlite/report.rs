//! What nodes report of themselves.

use rusqlite::Connection;

use super::{Scope, row};
use crate::record::NodeId;
use crate::store::Report;

pub(super) fn write(
    connection: &Connection,
    scope: &Scope,
    (node, body): (NodeId, Option<&[u8]>),
    now: &str,
) -> rusqlite::Result<usize> {
    let Some(body) = body else {
        return connection
            .prepare_cached("DELETE FROM durable_tasks_nodes WHERE namespace = ?1 AND node = ?2")?
            .execute((&scope.namespace, node.0));
    };
    connection
        .prepare_cached(
            "REPLACE INTO durable_tasks_nodes (namespace, node, update_time, report)
             VALUES (?1, ?2, ?3, ?4)",
        )?
        .execute((&scope.namespace, node.0, now, body))
}

pub(super) fn all(connection: &Connection, scope: &Scope) -> rusqlite::Result<Vec<Report>> {
    connection
        .prepare_cached(
            "SELECT node, update_time, report FROM durable_tasks_nodes WHERE namespace = ?1",
        )?
        .query_map([&scope.namespace], |row| {
            Ok(Report {
                node: NodeId(row.get(0)?),
                age: scope.clock.now().since(row::parse_time(row.get_ref(1)?)),
                body: row.get::<_, Vec<u8>>(2)?.into(),
            })
        })?
        .collect()
}
