//! Cells: opaque bytes, each kept under a name.

use rusqlite::{Connection, OptionalExtension, Result};

use super::{Scope, row};
use crate::store::{Cell, CellSwap};

pub(super) fn matches(connection: &Connection, scope: &Scope, swap: &CellSwap) -> Result<bool> {
    let version: Option<i64> = connection
        .prepare_cached(
            "SELECT version FROM durable_tasks_cells WHERE namespace = ?1 AND name = ?2",
        )?
        .query_row((&scope.namespace, &swap.name), |row| row.get(0))
        .optional()?;
    Ok(version.unwrap_or(0) == row::count(swap.version))
}

/// Makes the swap if the version matches, and says whether it did.
pub(super) fn swap(connection: &Connection, scope: &Scope, swap: &CellSwap) -> Result<bool> {
    if !matches(connection, scope, swap)? {
        return Ok(false);
    }
    connection
        .prepare_cached(
            "REPLACE INTO durable_tasks_cells (namespace, name, version, value)
             VALUES (?1, ?2, ?3 + 1, ?4)",
        )?
        .execute((&scope.namespace, &swap.name, row::count(swap.version), &swap.value[..]))?;
    Ok(true)
}

pub(super) fn all(connection: &Connection, scope: &Scope) -> Result<Vec<Cell>> {
    connection
        .prepare_cached(
            "SELECT name, version, value FROM durable_tasks_cells WHERE namespace = ?1",
        )?
        .query_map([&scope.namespace], |row| {
            Ok(Cell {
                name: row::name(row.get_ref(0)?),
                version: row.get::<_, i64>(1)?.unsigned_abs(),
                value: row.get::<_, Vec<u8>>(2)?.into(),
            })
        })?
        .collect()
}
